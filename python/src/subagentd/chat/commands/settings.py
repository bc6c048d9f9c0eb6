"""What a chat's tasks run with. Each command lists the choices, or takes one by number or name."""

from collections.abc import Iterable
from typing import get_args

from ...doctor import Agent
from ...models import ProjectSummary
from ...options import Mode
from .. import views, words
from ..config import narrow
from ..document import plain
from ..exchange import Exchange

LISTED_SESSIONS = 10


def _offer(exchange: Exchange, command: str, labels: dict[str, str], current: str | None) -> None:
    exchange.offer(command, labels, current, words.PICK_HINT(exchange.language, command=command))


def _find(exchange: Exchange, command: str, typed: str, names: Iterable[str]) -> str:
    known = list(names)
    wanted = exchange.pick(command, narrow(typed))
    for name in [*(it for it in known if it == wanted), *known]:
        if narrow(name).lower() == wanted.lower():
            return name
    raise exchange.declined(words.NO_SUCH, name=typed, command=command)


async def _current_project(exchange: Exchange) -> ProjectSummary | None:
    name = exchange.chat.project or exchange.config.project
    return next((it for it in (await exchange.daemon.projects()).projects if it.name == name), None)


async def _current_agent(exchange: Exchange) -> str | None:
    if task := await exchange.current_task():
        return task.agent
    project = await _current_project(exchange)
    chosen = exchange.chat.agent or exchange.config.agent or (project and project.agent)
    return chosen or (await exchange.daemon.agents()).default_agent


async def _require_agent(exchange: Exchange) -> str:
    if not (name := await _current_agent(exchange)):
        raise exchange.declined(words.NO_AGENT)
    return name


def check_may_use(exchange: Exchange, chosen: Agent) -> None:
    """Choosing an agent that asks nothing, as `shell` does, would be approving everything."""
    if chosen.capabilities.default_mode == "full" or not chosen.capabilities.approvals:
        exchange.require_admin()


async def project(exchange: Exchange, typed: str) -> None:
    names = {it.name: it.name for it in (await exchange.daemon.projects()).projects}
    if not typed:
        return _offer(exchange, "project", names, exchange.chat.project or exchange.config.project)
    name = _find(exchange, "project", typed, names)
    task, lines = await exchange.current_task(), [words.PROJECT_SET(exchange.language, name=name)]
    if task is None or task.project != name:
        await exchange.close_conversation()
        lines.append(words.AFRESH(exchange.language))
    exchange.chat.project = name
    return exchange.show(plain(*lines))


async def agent(exchange: Exchange, typed: str) -> None:
    agents = {it.name: it for it in (await exchange.daemon.agents()).agents}
    if not typed:
        labels = {
            name: name if it.ready else words.NOT_READY(exchange.language, name=name)
            for name, it in agents.items()
            if it.state != "missing"
        }
        return _offer(exchange, "agent", labels, await _current_agent(exchange))
    name = _find(exchange, "agent", typed, agents)
    check_may_use(exchange, agents[name])
    if task := await exchange.current_task():
        await exchange.daemon.update(task.task_id, agent=name)
    exchange.chat.agent, exchange.chat.model, exchange.chat.session = name, None, None
    return exchange.say(words.AGENT_SET, name=name)


async def model(exchange: Exchange, typed: str) -> None:
    task = await exchange.current_task()
    if not typed:
        # The project's own settings may add models, but a sandboxed token may not have them read.
        cwd = None if (await exchange.daemon.grant()).sandboxed else await _directory(exchange)
        found = await exchange.daemon.agent_models(await _require_agent(exchange), cwd=cwd)
        labels = {
            it.id: it.id if it.id == it.name else f"{it.id} ({it.name})" for it in found.models
        }
        return _offer(exchange, "model", labels, task.model if task else exchange.chat.model)
    # A CLI takes more names than it lists.
    name = exchange.pick("model", narrow(typed))
    if task:
        await exchange.daemon.update(task.task_id, model=name)
    exchange.chat.model = name
    return exchange.say(words.MODEL_SET, name=name)


async def mode(exchange: Exchange, typed: str) -> None:
    modes: dict[str, Mode] = {it: it for it in get_args(Mode)}
    task = await exchange.current_task()
    if not typed:
        current = task.mode if task else exchange.chat.mode or exchange.config.mode
        return _offer(exchange, "mode", {it: it for it in modes}, current)
    name = modes[_find(exchange, "mode", typed, modes)]
    exchange.require_admin()
    if task:
        await exchange.daemon.update(task.task_id, mode=name)
    exchange.chat.mode = name
    return exchange.say(words.MODE_SET, name=name)


async def _directory(exchange: Exchange) -> str | None:
    found = await _current_project(exchange)
    return found.path if found else exchange.config.cwd


async def resume(exchange: Exchange, typed: str) -> None:
    # The sessions are the owner's own work in a terminal.
    exchange.require_admin()
    name = await _require_agent(exchange)
    if not (directory := await _directory(exchange)):
        raise exchange.declined(words.NO_PROJECT)
    sessions = (await exchange.daemon.agent_sessions(name, cwd=directory)).sessions
    if not typed:
        labels = {it.id: views.one_line(it.title or it.id) for it in sessions[:LISTED_SESSIONS]}
        return _offer(exchange, "resume", labels, exchange.chat.session)
    session = _find(exchange, "resume", typed, (it.id for it in sessions))
    await exchange.close_conversation()
    exchange.chat.session, exchange.chat.agent = session, name
    return exchange.say(words.RESUMED)
