"""`/usage [SINCE] [BY]`: what the chat's task has spent and, for an admin, what all have."""

from typing import get_args

from ...models import UsageTotal
from ...options import Grouping
from .. import views, words
from ..config import Language, narrow
from ..document import Block, bold, plain
from ..exchange import Exchange

USUAL_SINCE = "7d"
_GROUPINGS: dict[str, Grouping] = {it: it for it in get_args(Grouping)}


async def usage(exchange: Exchange, rest: str) -> None:
    language = exchange.language
    blocks: list[Block] = []
    if rest:
        exchange.require_admin()
    elif task := await exchange.current_task():
        spent = views.spending(task.usage, language) or [words.NOTHING_SPENT(language)]
        blocks += [bold(words.THIS_TASK(language)), plain(*spent)]
    # The ledger has other people's chats too.
    if exchange.is_admin:
        blocks += await _ledger(exchange, narrow(rest).split())
    exchange.show(*blocks or [plain(words.NOTHING_SPENT(language))])


async def _ledger(exchange: Exchange, given: list[str]) -> list[Block]:
    language = exchange.language
    by = next((_GROUPINGS[it.lower()] for it in given if it.lower() in _GROUPINGS), None)
    since = " ".join(it for it in given if it.lower() not in ("by", *_GROUPINGS)) or USUAL_SINCE
    report = await exchange.daemon.usage(since="today" if since == "今天" else since, by=by)
    lines = [_line(it.key or "-", it, language) for it in report.rows]
    lines.append(_line(words.TOTAL(language), report.total, language))
    if count := report.total.unpriced_turns:
        lines.append(words.UNPRICED(language, count=count))
    return [bold(words.ALL_SINCE(language, since=since)), plain(*lines)]


def _line(name: str, spent: UsageTotal, language: Language) -> str:
    usd = views.dollars(spent.cost_usd, spent.cost_estimated)
    tokens = spent.input_tokens + spent.output_tokens
    return words.SUM(language, name=name, usd=usd, turns=spent.turns, tokens=tokens)
