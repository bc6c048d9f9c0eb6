"""`/race AGENT,AGENT JOB`: several agents try, and the chat goes on with the winner."""

import re

from ...doctor import Agent
from ...errors import ConflictError
from ...models import Race
from .. import words
from ..config import narrow
from ..exchange import Exchange
from ..store import RACE, Told
from . import settings, talk, tasks

_WORD = re.compile(r"[\s,，、]*([^\s,，、:：]+)[\s:：]*")


async def race(exchange: Exchange, rest: str) -> None:
    if exchange.chat.race:
        if rest:
            raise exchange.declined(words.RACING)
        return await tasks.status(exchange, "")
    known = (await exchange.daemon.agents()).agents
    agents, text = _split(exchange, rest, known)
    if len(agents) < 2 or not (text or exchange.message.content.attachments):
        ready = [it.name for it in known if it.ready and it.capabilities.approvals] or ["claude"]
        raise exchange.declined(words.RACE_TAKES, example=",".join((ready * 2)[:2]))
    for agent in agents:
        settings.check_may_use(exchange, agent)
    started = await _start(exchange, [it.name for it in agents], text)
    # Only now, so that a race that is refused leaves the chat's task alone.
    await exchange.close_conversation()
    exchange.chat.race = started.race_id
    exchange.outcome.watches |= {it: Told(race=started.race_id) for it in started.tasks}
    exchange.outcome.watches[RACE + started.race_id] = Told()
    return None


def _split(exchange: Exchange, rest: str, known: list[Agent]) -> tuple[list[Agent], str]:
    """The agents at its start, and the job. Commas part them, or else spaces do."""
    by_name = {narrow(it.name).lower(): it for it in known}
    agents: list[Agent] = []
    has_commas = False
    while word := _WORD.match(rest):
        follows_comma = word.start(1) > 0
        if has_commas and not follows_comma:
            break
        if agent := by_name.get(narrow(word[1]).lower()):
            agents.append(agent)
        elif follows_comma or (not agents and rest[word.end() :].startswith(tuple(",，、"))):
            raise exchange.declined(words.NO_SUCH, name=word[1], command="agent")
        else:
            break
        rest, has_commas = rest[word.end() :], follows_comma
    return agents, rest


async def _start(exchange: Exchange, agents: list[str], text: str) -> Race:
    prompt, files = await talk.compose(exchange, text)
    daemon, key = exchange.daemon, exchange.idempotency_key
    # A model's name and a session are one agent's.
    job = talk.job(exchange, files) | {"agent": None, "model": None, "session": None}
    job |= {"worktree": True, "metadata": {"message": key}}
    try:
        return await daemon.start_race(prompt, agents, idempotency_key=key, **job)
    except ConflictError as error:
        if error.code != "key_reused":
            raise
        # It has started before a crash, if with other options or files than now.
        entry, *_ = (await daemon.tasks(metadata={"message": key})).tasks
        return await daemon.race(entry.race or "")
