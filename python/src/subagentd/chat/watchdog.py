"""Keeps a platform connected: a connection that fails, ends or goes silent is built anew."""

import asyncio
import logging
import time
from collections.abc import Callable

from .config import Account
from .platform import BusyError, FatalError, Message, Platform, PlatformError
from .store import Store

log = logging.getLogger(__name__)

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60
CONNECTED = "connected"


class Connection:
    """The `Link` of one platform."""

    def __init__(
        self, platform: Platform, account: Account, store: Store, receive: Callable[..., None]
    ) -> None:
        self._platform, self._account, self._store = platform, account, store
        self._receive = receive
        self._heard = 0.0
        self._state = ""

    def receive(self, *messages: Message) -> None:
        self.alive()
        self._receive(*messages)

    def alive(self) -> None:
        self._heard = time.monotonic()
        self._report(CONNECTED)

    def is_admin(self, user: str) -> bool:
        return user in self._account.admins

    def recall(self, name: str) -> str:
        return self._store.recall(f"{self._platform.name}:{name}")

    def remember(self, name: str, value: str, *, for_ever: bool = False) -> None:
        self._store.remember(f"{self._platform.name}:{name}", value, for_ever=for_ever)

    def _report(self, state: str) -> None:
        """To the log, and to the store for `doctor`."""
        if state != self._state:
            level = logging.INFO if state in (CONNECTED, "connecting") else logging.WARNING
            log.log(level, "%s: %s", self._platform.name, state)
            self.remember("state", state, for_ever=True)
            self._state = state

    async def keep(self) -> FatalError:
        """Returns only when trying again cannot help."""
        self._report("connecting")
        pause = FIRST_PAUSE
        while True:
            began, asked = time.monotonic(), None
            try:
                await self._listen_until_silent()
                self._report("the connection has closed")
            except FatalError as error:
                self._report(str(error))
                return error
            except PlatformError as error:
                self._report(str(error))
                asked = error.retry_after if isinstance(error, BusyError) else None
            except Exception as error:
                log.exception("%s: unexpected fault", self._platform.name)
                self._report(f"unexpected fault: {type(error).__name__}")
            has_worked = self._heard > began + FIRST_PAUSE
            pause = FIRST_PAUSE if has_worked else min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(asked or pause)

    async def _listen_until_silent(self) -> None:
        silence, began = self._account.silence, time.monotonic()
        listening = asyncio.create_task(self._platform.listen(self))
        try:
            while not listening.done():
                left = max(self._heard, began) + silence - time.monotonic()
                if left <= 0:
                    raise BusyError(f"silent for {silence:g} s; connecting again")
                await asyncio.wait([listening], timeout=left)
            listening.result()
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
