"""Tells each chat what its tasks and races do.

It compares a task's state with what the chat has been told, and commits the posts for the
difference together with the new `Told`. So it needs no event to arrive, and may start anywhere.
The daemon's stream of all tasks is only a hint to look now, rather than at the next interval.
"""

import asyncio
from contextlib import suppress
from functools import partial

from ...errors import ApiError, NotFoundError, SubagentdError
from ...models import TaskSummary
from .. import views, words
from ..document import plain
from ..lanes import Lanes
from ..platform import Post
from ..services import Services
from ..store import RACE
from .race import RaceTeller
from .task import Run, TaskTeller, stage, told_so_far

__all__ = ["Follower", "told_so_far"]

RECONNECT_SECONDS = 1


class Follower:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._runs: dict[str, Run] = {}
        self.lanes = Lanes(self._follow)
        self._tasks = TaskTeller(services)
        self._races = RaceTeller(services, self._tasks, self.lanes.wake)

    async def take_hints(self) -> None:
        while True:
            # Those who look at the tasks tell of an outage.
            with suppress(SubagentdError):
                async for task in self._services.daemon.watch():
                    now, concerned = None, [task.task_id]
                    if isinstance(task, TaskSummary):
                        now, concerned = stage(task), [task.task_id, RACE + (task.race or "")]
                    for watched in filter(self._runs.__contains__, concerned):
                        if not now or now != self._runs[watched].stages.get(task.task_id):
                            self.lanes.wake(watched)
            await asyncio.sleep(RECONNECT_SECONDS)
            for watched in self._runs:
                self.lanes.wake(watched)

    async def _follow(self, watched: str) -> None:
        self._runs[watched] = run = Run()
        try:
            while not await self._services.insist(partial(self._look, watched, run)):
                await self.lanes.nap(watched, self._services.config.progress)
        except ApiError as error:
            self._give_up(watched, error)
        finally:
            del self._runs[watched]

    async def _look(self, watched: str, run: Run) -> bool:
        """Returns whether there is nothing more to follow."""
        # Read first: a message that is sent during the look is a reason to look again.
        watch = self._store.watched(watched)
        if watch is None or not watch.calls or watch.told.race:
            return True
        return await (self._races if watched.startswith(RACE) else self._tasks).look(watch, run)

    def _give_up(self, watched: str, error: ApiError) -> None:
        if watch := self._store.watched(watched):
            phrase = words.TASK_GONE if isinstance(error, NotFoundError) else words.CANNOT_FOLLOW
            name = views.short(watched.removeprefix(RACE))
            text = phrase(self._services.language(watch.chat), task=name, why=error)
            with self._store.transaction():
                self._services.outbox.add(watch.chat, Post([plain(text)]))
                for entry in self._races.entries(watch):
                    entry.told.race = None
                    self._store.tell(entry, done=True)
                self._store.tell(watch, done=True)
