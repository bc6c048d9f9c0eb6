"""Puts the parts together, takes up what the last run left, and runs until it is stopped."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing

from . import systemd
from .config import Config
from .follow import Follower
from .inbox import Inbox
from .platform import FatalError, Platform
from .services import Services
from .store import Store
from .watchdog import Connection

PRUNE_SECONDS = 3600


class Gateway:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.follower = Follower(services)
        self.inbox = Inbox(services, self.follow)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: Config, platforms: Mapping[str, Platform]
    ) -> AsyncIterator["Gateway"]:
        async with AsyncExitStack() as stack:
            store = stack.enter_context(closing(Store(config.state_file)))
            services = Services(config, store, platforms)
            gateway = cls(services)
            for platform in platforms.values():
                stack.push_async_callback(platform.close)
            stack.push_async_callback(services.daemon.aclose)
            for lanes in (services.outbox.lanes, gateway.follower.lanes, gateway.inbox.lanes):
                stack.push_async_callback(lanes.close)
            yield gateway

    def follow(self, watched: str) -> None:
        self.follower.lanes.wake(watched)

    async def run(self) -> None:
        """Returns on SIGTERM or SIGINT. Raises `FatalError` once no platform is left."""
        self._resume()
        stopped = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        chores = [self.follower.take_hints(), self._prune(), systemd.keep_telling()]
        tasks = [asyncio.create_task(job) for job in (stopped.wait(), self._listen(), *chores)]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        done.pop().result()

    def _resume(self) -> None:
        services, store = self.services, self.services.store
        for lane in filter(services.serves, store.lanes()):
            self.inbox.lanes.wake(lane)
        for chat in filter(services.serves, store.chats_with_posts()):
            services.outbox.lanes.wake(chat)
        for watch in store.watches():
            if services.serves(watch.chat):
                self.follow(watch.id)

    async def _listen(self) -> None:
        services, accounts = self.services, self.services.config.accounts
        connections = (
            Connection(platform, accounts[name], services.store, self.inbox.receive)
            for name, platform in services.platforms.items()
        )
        errors = await asyncio.gather(*(connection.keep() for connection in connections))
        raise FatalError("; ".join(map(str, errors)))

    async def _prune(self) -> None:
        while True:
            self.services.store.prune()
            await asyncio.sleep(PRUNE_SECONDS)


def start_logging() -> None:
    # The libraries stay quiet below a warning: httpx would log URLs, and Telegram's hold the token.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("subagentd").setLevel(logging.INFO)
