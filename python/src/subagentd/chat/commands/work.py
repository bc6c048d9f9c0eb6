"""A task's changes: seeing them, and merging them."""

from ...errors import ConflictError
from ...models import Merged, Task
from .. import views, words
from ..config import narrow
from ..document import Code, plain
from ..exchange import Exchange
from ..follow import told_so_far
from ..platform import Button, File, Post, Rank

#: More than a phone shows in a few swipes goes as a file.
INLINE_DIFF_BYTES = 3000
FULL_ID = 36


def _arguments(rest: str) -> tuple[str, list[str]]:
    """The task that a button names, and the other words."""
    first, *others = narrow(rest).split() or [""]
    is_id = len(first) == FULL_ID and views.TASK_ID.fullmatch(first)
    return (first, others) if is_id else ("", narrow(rest).split())


async def diff(exchange: Exchange, rest: str) -> None:
    named, _ = _arguments(rest)
    task = await exchange.task(named)
    patch = await exchange.daemon.diff(task.task_id, path=None if named else rest or None)
    code = Code(patch.decode(errors="replace").rstrip("\n"), "diff")
    if not patch:
        exchange.say(words.NO_CHANGES)
    elif len(patch) <= INLINE_DIFF_BYTES and exchange.platform.fits([code]):
        exchange.show(code)
    else:
        exchange.outcome.posts.append(File(f"{views.short(task.task_id)}.diff", patch))


async def merge(exchange: Exchange, rest: str) -> None:
    """`/merge [TASK TURN] [squash] [resolve]`. The turn keeps an old button from newer work."""
    exchange.require_admin()
    named, given = _arguments(rest.lower())
    turn, *flags = given if named and given else ["", *given]
    if unknown := [it for it in flags if it not in ("squash", "resolve")]:
        raise exchange.declined(words.MERGE_TAKES, word=unknown[0])
    task, language = await exchange.task(named), exchange.language
    if turn not in ("", str(task.turn)):
        # It may be this very command, before a crash, that has had the agent resolve a conflict.
        if exchange.is_aside:
            exchange.outcome.watches[task.task_id] = told_so_far(task)
        raise exchange.declined(words.MOVED_ON)
    tag = f"merge:{exchange.message.id}"
    if not exchange.is_aside:
        # Its check may take minutes.
        exchange.outcome.command = " ".join(["/merge", task.task_id, str(task.turn), *flags])
        exchange.outcome.aside = True
        note = Post([plain(words.MERGING(language))], tag=tag, rank=Rank.PROGRESS)
        exchange.outcome.posts.append(note)
        return
    ended = Post([plain(words.MERGE_ENDED(language))], tag=tag, edit_only=True, rank=Rank.PROGRESS)
    exchange.outcome.posts.append(ended)
    await _merge(exchange, task, flags)


async def _merge(exchange: Exchange, task: Task, flags: list[str]) -> None:
    language, squash, resolve = exchange.language, "squash" in flags, "resolve" in flags
    try:
        if task.status == "idle":
            await exchange.daemon.stop(task.task_id)
        result = await exchange.daemon.merge(task.task_id, squash=squash, resolve=resolve)
    except ConflictError as error:
        command = f"/merge {task.task_id} {task.turn} resolve"
        button = Button(words.RESOLVE(language), command, typed="/merge resolve")
        refusal = plain(words.NOT_MERGED(language, why=error))
        exchange.outcome.posts.append(Post([refusal], [button] if error.code == "conflict" else []))
        return
    if isinstance(result, Merged):
        exchange.say(words.MERGED, branch=result.into, commit=views.short(result.commit))
    else:
        exchange.say(words.RESOLVING)
        exchange.outcome.watches[task.task_id] = told_so_far(task)
