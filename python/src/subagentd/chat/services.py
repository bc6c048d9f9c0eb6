"""What the inbox, the commands and the followers all work with."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from .. import errors
from ..client import AsyncClient
from .config import Config, Language
from .outbox import Outbox
from .platform import Platform, platform_of
from .store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

LONGEST_PAUSE = 5


def connect(config: Config) -> AsyncClient:
    return AsyncClient(config.daemon.url, config.daemon.token, retry_for=0)


class Services:
    def __init__(self, config: Config, store: Store, platforms: Mapping[str, Platform]) -> None:
        self.config, self.store, self.platforms = config, store, platforms
        self.daemon = connect(config)
        self.outbox = Outbox(store, platforms, self.language)
        self._outage = ""

    def serves(self, chat: str) -> bool:
        """False once its platform has been taken out of the config."""
        return platform_of(chat) in self.platforms

    def language(self, chat: str) -> Language:
        account = self.config.accounts[platform_of(chat)]
        return self.config.language or self.store.chat(chat).language or account.language

    async def insist(
        self, step: Callable[[], Awaitable[T]], on_outage: Callable[[], None] = lambda: None
    ) -> T:
        """Runs `step` again for as long as the daemon is away, busy, or refuses the token."""
        pause = 0.05
        while True:
            try:
                result = await step()
            except errors.SubagentdError as error:
                if not is_passing(error):
                    raise
                if str(error) != self._outage:
                    log.warning("%s", error)
                self._outage, pause = str(error), min(pause * 2, LONGEST_PAUSE)
                # A restart takes a moment, and is not worth a message.
                if pause > 1:
                    on_outage()
                await asyncio.sleep(pause)
            else:
                self._outage = ""
                return result


def is_passing(error: errors.SubagentdError) -> bool:
    """Whether it is about the daemon rather than about what was asked."""
    if not isinstance(error, errors.ApiError):
        return True
    return error.status in (401, 408, 502, 503, 504, 507) or error.code == "queue_full"
