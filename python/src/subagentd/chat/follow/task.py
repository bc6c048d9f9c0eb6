"""What a chat is told of a task: its requests, its progress, its answers and its end."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePosixPath

from ...errors import ApiError
from ...events import AnswerEvent
from ...models import Artifact, FileChange, Task, TaskSummary
from .. import views, words
from ..config import Language
from ..document import Block, plain
from ..platform import File, Post, Rank, platform_of
from ..services import Services, is_passing
from ..store import Asked, Told, Watch

MOST_ARTIFACTS = 10


def told_so_far(task: Task) -> Told:
    """For a task that a chat takes over, and whose past it need not be told."""
    # A turn whose check still runs has not had its end.
    is_pending = not task.is_done and task.final_turn == task.turn
    return Told(
        turn=(task.final_turn or 0) - is_pending,
        end=task.seq,
        artifacts=[(it.name, it.turn) for it in task.artifacts],
        warnings=task.warnings,
    )


def stage(task: TaskSummary) -> object:
    """What a chat must hear of at once."""
    return task.status, task.turn, [it.request_id for it in task.requests]


@dataclass
class Run:
    """What is known of a task or a race while it is followed. Losing it costs one edit."""

    began: datetime = field(default_factory=partial(datetime.now, UTC))
    #: By task.
    stages: dict[str, object] = field(default_factory=dict)
    progress: list[Block] = field(default_factory=list)


class TaskTeller:
    def __init__(self, services: Services) -> None:
        self._services, self._store, self._daemon = services, services.store, services.daemon

    async def look(self, watch: Watch, run: Run) -> bool:
        """Returns whether there is nothing more to follow."""
        task = await self._daemon.status(watch.id)
        told, language = watch.told, self._services.language(watch.chat)
        items: list[Post | File] = [*await self.requests(task, told, language)]
        items += await self._work(task, watch, language, run)
        with self._store.transaction():
            self._services.outbox.add(watch.chat, *items)
            self._store.tell(watch, done=task.is_done)
        run.stages[task.task_id] = stage(task)
        return task.is_done

    async def requests(self, task: Task, told: Told, language: Language) -> list[Post]:
        posts, still_open = [], {it.request_id: it for it in task.requests}
        for number in sorted(told.requests.keys() - still_open.keys()):
            asked = told.requests.pop(number)
            events = (await self._daemon.event_page(task.task_id, after=asked.seq)).events
            answers = (it for it in events if isinstance(it, AnswerEvent))
            given = next((it for it in answers if it.request_id == number), None)
            tag = views.request_tag(task.task_id, number)
            posts.append(Post(views.settled(asked, given, language), tag=tag, edit_only=True))
        for number, request in still_open.items():
            if number not in told.requests:
                summary, is_question = views.one_line(request.summary), request.kind == "question"
                told.requests[number] = Asked(summary, is_question, task.seq, request.options)
                posts.append(views.request(task, request, language))
        return posts

    async def _work(
        self, task: Task, watch: Watch, language: Language, run: Run
    ) -> list[Post | File]:
        told = watch.told
        progress = partial(Post, tag=f"progress:{task.task_id}:{told.end}")
        answers = await self._answers(task, told)
        if not task.is_done:
            # Or else a claim of success would stand there unqualified.
            if answers and task.check and task.check.state == "failed":
                answers[-1].append(plain(words.REPAIRING(language)))
            items: list[Post | File] = [Post(answer) for answer in answers]
            if (blocks := views.progress(task, language, run.began)) != run.progress:
                items.append(progress(blocks, rank=Rank.PROGRESS))
                run.progress = blocks
            return items
        if task.seq == told.end and not answers:
            return []
        told.end = task.seq
        fresh = [it for it in task.artifacts if (it.name, it.turn) not in told.artifacts]
        notes = [
            words.WARNING(language, text=it) for it in task.warnings if it not in told.warnings
        ]
        if fresh:
            notes.append(words.ARTIFACTS(language, names=", ".join(it.name for it in fresh)))
        told.artifacts, told.warnings = [(it.name, it.turn) for it in task.artifacts], task.warnings
        outcome = views.outcome(task, await self._changed_files(task), notes, language)
        last = answers.pop() if answers else []
        return [
            *map(Post, answers),
            # A new message, because an edit notifies nobody.
            Post([*last, *outcome], views.next_steps(task, language), ending=len(outcome)),
            progress([views.headline(task, language)], edit_only=True, rank=Rank.PROGRESS),
            *[await self._artifact(task, it, watch.chat) for it in fresh[:MOST_ARTIFACTS]],
        ]

    async def _answers(self, task: Task, told: Told) -> list[list[Block]]:
        """The newest turn's waits for the check, so that it comes with the outcome."""
        newest = min(task.final_turn or 0, task.turn if task.is_done else task.turn - 1)
        answers = []
        for turn in range(told.turn + 1, newest + 1):
            is_at_hand = turn == task.final_turn and "final" not in task.truncated
            text = task.final if is_at_hand else await self._daemon.final(task.task_id, turn=turn)
            answers.append(views.answer(task, text or ""))
        told.turn = max(told.turn, newest)
        return answers

    async def _changed_files(self, task: Task) -> list[FileChange]:
        if not (task.changes and task.changes.files_changed):
            return []
        try:
            return (await self._daemon.changes(task.task_id)).files
        except ApiError as error:
            if is_passing(error):
                raise
            # The answer matters more than the names.
            return []

    async def _artifact(self, task: Task, artifact: Artifact, chat: str) -> File:
        """One that cannot be had is left empty, and the outbox says so."""
        limit = self._services.platforms[platform_of(chat)].abilities.file_bytes
        data = b""
        try:
            if artifact.size <= limit:
                data = await self._daemon.artifact(task.task_id, artifact.name)
        except ApiError as error:
            if is_passing(error):
                raise
        return File(PurePosixPath(artifact.name).name, data, Rank.EXTRA)
