"""How tasks and their requests read in a chat."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from ..events import AnswerEvent
from ..models import FileChange, Race, Request, Task, TaskSummary, Usage
from ..options import Respond
from . import markdown, words
from .config import Language
from .document import Block, Code, bold, plain
from .platform import Button, Post
from .store import Asked

TASK_ID = re.compile("[0-9a-f-]{6,36}")
TAIL_LINES = 6
LINE_CHARACTERS = 100
LISTED_FILES = 10
LABEL_CHARACTERS = 40


def short(task_id: str) -> str:
    return task_id[:8]


def one_line(text: str, limit: int = LINE_CHARACTERS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def _tail(output: str) -> Code:
    return Code("\n".join(it[:LINE_CHARACTERS] for it in output.splitlines()[-TAIL_LINES:]))


def headline(task: TaskSummary, language: Language, *more: str) -> Block:
    parts = [words.STATUS[task.status](language), task.agent, short(task.task_id), *more]
    return bold(" · ".join(parts))


def progress(task: Task, language: Language, since: datetime) -> list[Block]:
    minutes = int((datetime.now(UTC) - since).total_seconds() // 60)
    elapsed = [words.MINUTES(language, count=minutes)] if minutes > 0 else []
    return [headline(task, language, *elapsed), plain(_doing(task)), _tail(task.stdout_tail)]


def _doing(task: TaskSummary) -> str:
    doing = task.queued_reason or task.activity or ""
    # The headline says as much as that.
    return "" if doing == "Working" else one_line(doing)


def standings(race: Race, language: Language) -> list[Block]:
    title = words.RACE(language, race=short(race.race_id))
    blocks: list[Block] = [bold(f"{words.STATUS[race.status](language)} · {title}")]
    for entry in race.entries:
        facts = spending(entry.usage, language)
        if (diff := entry.diff) and diff.files_changed:
            facts.insert(0, f"+{diff.insertions} -{diff.deletions}")
        if entry.check and entry.check.state in words.CHECK:
            facts.insert(0, words.CHECK[entry.check.state](language))
        now = one_line(entry.error.message) if entry.error else _doing(entry)
        blocks.append(
            plain(*filter(None, [headline(entry, language).text, " · ".join(facts), now]))
        )
    return blocks


def answer(task: TaskSummary, text: str) -> list[Block]:
    # What a script prints is no Markdown.
    return [Code(text.rstrip("\n"))] if task.agent == "shell" else markdown.parse(text)


def dollars(usd: float, is_estimate: bool) -> str:
    return "~" * is_estimate + (f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:.2f}")


def spending(usage: Usage, language: Language) -> list[str]:
    if (usd := usage.cost_usd) is not None:
        return [words.COST(language, usd=dollars(usd, usage.cost_estimated))]
    if usage.input_tokens or usage.output_tokens:
        taken, given = usage.input_tokens or 0, usage.output_tokens or 0
        return [words.TOKENS(language, taken=taken, given=given)]
    return []


def outcome(
    task: Task, files: list[FileChange], notes: list[str], language: Language
) -> list[Block]:
    """The state, the check, the changed files and the cost."""
    blocks, lines = [headline(task, language)], []
    if task.error:
        blocks.append(plain(*filter(None, [task.error.message, task.error.hint])))
    if (check := task.check) and check.state in words.CHECK:
        again = words.RUN_NUMBER(language, count=check.runs) if check.runs > 1 else ""
        lines.append(words.CHECK[check.state](language) + again)
        if check.state == "failed":
            blocks.append(_tail(check.output))
    if (changes := task.changes) and (count := changes.files_changed):
        added, removed = changes.insertions, changes.deletions
        lines.append(words.CHANGED(language, count=count, added=added, removed=removed))
        shown = files[:LISTED_FILES]
        lines += [f"• {one_line(it.path)} +{it.insertions} -{it.deletions}" for it in shown]
        if len(files) > len(shown):
            lines.append(words.AND_MORE(language, count=len(files) - len(shown)))
    return [*blocks, plain(*lines, *spending(task.usage, language), *notes)]


def next_steps(task: Task, language: Language) -> list[Button]:
    if not (task.changes and task.changes.files_changed):
        return []
    diff = Button(words.DIFF(language), f"/diff {task.task_id}", typed="/diff")
    merge = Button(words.MERGE(language), f"/merge {task.task_id} {task.turn}", typed="/merge")
    return [diff, merge] if task.worktree and task.status in ("success", "idle") else [diff]


@dataclass(frozen=True)
class Choice:
    label: str
    response: Respond


ALLOW, ALWAYS_ALLOW, DENY = range(3)


def choices(request: Request, language: Language) -> list[Choice]:
    if request.kind == "question":
        return [Choice(option, {"answer": option}) for option in request.options]
    return [
        Choice(words.ALLOW(language), {"decision": "allow"}),
        Choice(words.ALWAYS_ALLOW(language), {"decision": "allow", "remember": True}),
        Choice(words.DENY(language), {"decision": "deny"}),
    ]


def request_tag(task_id: str, request_id: int) -> str:
    return f"request:{task_id}:{request_id}"


def answer_command(task_id: str, request_id: int, choice: int) -> str:
    return f"/answer {task_id} {request_id} {choice}"


def request(task: Task, asked: Request, language: Language) -> Post:
    is_question = asked.kind == "question"
    title = f"{task.agent} · {short(task.task_id)}"
    if is_question:
        options = (f"{number}. {option}" for number, option in enumerate(asked.options, 1))
        blocks = [bold(title), *markdown.parse(asked.detail), plain(*options)]
        blocks.append(plain(words.WRITE_ANSWER(language)))
    else:
        # All of it, and as it is: nobody should approve what they could not read.
        blocks = [bold(f"{words.ALLOW_THIS(language)} · {title} · {asked.tool}")]
        blocks += [Code(asked.detail), plain(asked.why or ""), plain(words.TEXT_DENIES(language))]
    buttons = [
        Button(
            one_line(choice.label, LABEL_CHARACTERS) or str(number + 1),
            answer_command(task.task_id, asked.request_id, number),
            typed="" if is_question else str(number + 1),
            settles=True,
        )
        for number, choice in enumerate(choices(asked, language))
    ]
    return Post(blocks, buttons, request_tag(task.task_id, asked.request_id))


def settled(asked: Asked, given: AnswerEvent | None, language: Language) -> list[Block]:
    """What takes a request's place."""
    if given is None or given.by in ("timeout", "agent"):
        return [Code(asked.summary), plain(words.CLOSED(language))]
    allowed = words.ALWAYS_ALLOW if given.remember else words.ALLOW
    decision = allowed if given.decision == "allow" else words.DENY
    said = words.ANSWERED(language, answer=one_line(given.answer or decision(language)))
    return [Code(asked.summary), plain(f"{said} ({given.actor})" if given.actor else said)]
