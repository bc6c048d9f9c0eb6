"""One worker for each key that has work, so that no chat waits for another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

log = logging.getLogger(__name__)

AFTER_A_FAULT_SECONDS = 10


class Lanes:
    def __init__(self, work: Callable[[str], Awaitable[None]]) -> None:
        """`work` does all that there is to do for a key."""
        self._work = work
        self._workers: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def wake(self, key: str) -> None:
        """Has `work` called for this key, after the call that may be under way."""
        if key not in self._workers:
            self._workers[key] = asyncio.create_task(self._run(key)), asyncio.Event()
        self._workers[key][1].set()

    async def nap(self, key: str, seconds: float) -> None:
        """For a worker: sleeps until its key is woken, but no longer than this."""
        woken = self._workers[key][1]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await woken.wait()
        woken.clear()

    async def _run(self, key: str) -> None:
        woken = self._workers[key][1]
        while woken.is_set():
            woken.clear()
            try:
                await self._work(key)
            except Exception:
                # Its work is still in the store, and a full disk, say, may not last.
                log.exception("%s: unexpected fault; trying again", key)
                await asyncio.sleep(AFTER_A_FAULT_SECONDS)
                woken.set()
        del self._workers[key]

    async def close(self) -> None:
        tasks = [task for task, _ in self._workers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
