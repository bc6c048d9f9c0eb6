"""What a chat is told of a race: its entries' requests, their standings, and who has won.

The winner is then followed as any task is, which posts its answer with Diff and Merge.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...errors import NotFoundError
from ...models import Race, Task
from .. import views, words
from ..config import Language
from ..document import Block, plain
from ..platform import Post, Rank
from ..services import Services
from ..store import RACE, Watch
from .task import Run, TaskTeller, stage, told_so_far

#: The verdict comes just after the last entry's end, and no hint tells of it.
VERDICT_SECONDS = 5


class RaceTeller:
    def __init__(
        self, services: Services, tasks: TaskTeller, follow: Callable[[str], None]
    ) -> None:
        self._services, self._store, self._daemon = services, services.store, services.daemon
        self._tasks, self._follow = tasks, follow

    def entries(self, race: Watch) -> list[Watch]:
        return [it for it in self._store.watches(race.chat) if f"{RACE}{it.told.race}" == race.id]

    async def look(self, watch: Watch, run: Run) -> bool:
        """Returns whether the race is over."""
        race = await self._daemon.race(watch.id.removeprefix(RACE))
        if all(it.is_done for it in race.entries):
            race = await self._daemon.race(race.race_id, wait=VERDICT_SECONDS, until="done")
        language, entries = self._services.language(watch.chat), self.entries(watch)
        posts: list[Post] = []
        tasks: dict[str, Task] = {}
        for entry in entries:
            with suppress(NotFoundError):
                tasks[entry.id] = task = await self._daemon.status(entry.id)
                posts += await self._tasks.requests(task, entry.told, language)
        standings = views.standings(race, language)
        progress = partial(Post, tag=f"progress:{race.race_id}", rank=Rank.PROGRESS)
        if race.is_done:
            posts += [Post([*standings, _verdict(race, language)])]
            posts += [progress(standings[:1], edit_only=True)]
        elif standings != run.progress:
            posts.append(progress(standings))
        with self._store.transaction():
            self._services.outbox.add(watch.chat, *posts)
            for entry in entries:
                if race.is_done:
                    self._release(entry, race, tasks.get(entry.id))
                else:
                    self._store.tell(entry)
            self._store.tell(watch, done=race.is_done)
        run.progress, run.stages = standings, {it.task_id: stage(it) for it in race.entries}
        return race.is_done

    def _release(self, entry: Watch, race: Race, task: Task | None) -> None:
        """Makes it a task like any other. The standings are all that is told of a loser."""
        has_won = entry.id == race.winner
        told = told_so_far(task) if task and not has_won else replace(entry.told, race=None)
        self._store.tell(replace(entry, told=told), done=not has_won)
        self._follow(entry.id)


def _verdict(race: Race, language: Language) -> Block:
    if winner := next((it for it in race.entries if it.task_id == race.winner), None):
        return plain(words.WON(language, agent=winner.agent))
    why = [words.NO_WINNER(language)] if race.status == "error" else []
    return plain(*why, words.SEE_ENTRIES(language))
