"""Which task a chat talks to, and how that is doing."""

from contextlib import suppress

from ...errors import NotFoundError
from ...models import TaskSummary
from .. import views, words
from ..config import narrow
from ..document import plain
from ..exchange import Exchange
from ..follow import told_so_far
from ..platform import Post

LISTED = 10


async def new(exchange: Exchange, prompt: str) -> None:
    await exchange.close_conversation()
    if prompt or exchange.message.content.attachments:
        # In a step of its own, or a crash after the start would close the new task too.
        exchange.outcome.command = prompt
    else:
        exchange.say(words.AFRESH)


async def stop(exchange: Exchange, _: str) -> None:
    if exchange.chat.race:
        # Its follower tells of the end.
        await exchange.daemon.stop_race(exchange.chat.race)
        return
    task = await exchange.task()
    if task.is_done:
        raise exchange.declined(words.NOT_RUNNING)
    await exchange.daemon.stop(task.task_id)
    # Its follower tells of the end.
    exchange.outcome.watches[task.task_id] = told_so_far(task)


async def status(exchange: Exchange, _: str) -> None:
    if exchange.chat.race:
        race = await exchange.daemon.race(exchange.chat.race)
        exchange.show(*views.standings(race, exchange.language))
        return
    task, language = await exchange.task(), exchange.language
    about = plain(task.title, " · ".join(filter(None, [task.project, task.mode, task.model])))
    if task.is_done:
        blocks = [*views.outcome(task, [], [], language), about]
        exchange.outcome.posts.append(Post(blocks, views.next_steps(task, language)))
    else:
        exchange.show(*views.progress(task, language, task.started_at or task.created_at), about)


async def tasks(exchange: Exchange, rest: str) -> None:
    found: list[TaskSummary] = []
    if narrow(rest).lower() in ("all", "全部"):
        exchange.require_admin()
        found += (await exchange.daemon.tasks(limit=LISTED)).tasks
    else:
        for task_id in exchange.store.tasks_of(exchange.key, LISTED):
            with suppress(NotFoundError):
                found.append(await exchange.daemon.status(task_id))
    labels = {
        task.task_id: f"{views.headline(task, exchange.language).text}\n{task.title}"
        for task in found
    }
    exchange.offer("tasks", labels, exchange.chat.task, words.SWITCH_HINT(exchange.language))


async def switch(exchange: Exchange, rest: str) -> None:
    if not rest:
        return await tasks(exchange, "")
    named = exchange.pick("tasks", narrow(rest).lower())
    if not views.TASK_ID.fullmatch(named):
        raise exchange.declined(words.NO_SUCH, name=rest, command="tasks")
    task = await exchange.task(named)
    watch = exchange.store.watched(task.task_id)
    if exchange.chat.race or (watch and watch.told.race):
        raise exchange.declined(words.RACING)
    await exchange.daemon.point_conversation(exchange.key, task.task_id)
    exchange.chat.task, exchange.chat.session = task.task_id, None
    exchange.outcome.watches[task.task_id] = told_so_far(await exchange.daemon.status(task.task_id))
    return exchange.say(words.SWITCHED, title=task.title)
