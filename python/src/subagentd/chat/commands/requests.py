"""Answering approvals and questions, by a button or by typing."""

from dataclasses import dataclass

from .. import views, words
from ..config import narrow
from ..exchange import Exchange
from ..store import Asked

#: In place of a choice: the answer to the question follows.
WRITTEN = -1
_ALWAYS = ("always", "始终")
_TYPED_DECISIONS = {
    **dict.fromkeys(["1", "y", "yes", "allow", "允许", "同意"], views.ALLOW),
    **dict.fromkeys(["2", "always", "always allow", "始终允许"], views.ALWAYS_ALLOW),
    **dict.fromkeys(["3", "n", "no", "deny", "拒绝"], views.DENY),
}


@dataclass(frozen=True)
class Shown:
    task_id: str
    request_id: int
    asked: Asked

    def command(self, choice: int) -> str:
        return views.answer_command(self.task_id, self.request_id, choice)

    def command_for_text(self, text: str) -> str:
        """Text answers a question, and denies an approval with itself as the note."""
        return f"{self.command(WRITTEN if self.asked.is_question else views.DENY)} {text}"


def shown(exchange: Exchange) -> list[Shown]:
    """The open requests that stood in the chat when the user wrote, oldest first."""
    found = []
    for watch in exchange.store.watches(exchange.key):
        for number, asked in watch.told.requests.items():
            posted = exchange.store.posted(exchange.key, views.request_tag(watch.id, number))
            if posted and posted.time <= exchange.time:
                found.append((posted.time, Shown(watch.id, number, asked)))
    return [request for _, request in sorted(found, key=lambda pair: pair[0])]


def typed_choice(exchange: Exchange, request: Shown, text: str) -> str | None:
    """The command of the button that this text stands for, if it stands for one."""
    typed = narrow(text).lower().rstrip(".。!")
    if request.asked.is_question:
        numbers = {str(choice + 1): choice for choice in range(len(request.asked.options))}
        names = {narrow(it).lower(): choice for choice, it in enumerate(request.asked.options)}
        choice = (numbers | names).get(typed)
    else:
        # Where there are buttons, text never approves.
        choice = None if exchange.platform.abilities.buttons else _TYPED_DECISIONS.get(typed)
    return None if choice is None else request.command(choice)


def _oldest_approval(exchange: Exchange) -> Shown:
    exchange.require_admin()
    for request in shown(exchange):
        if not request.asked.is_question:
            return request
    raise exchange.declined(words.NOTHING_TO_APPROVE)


async def allow(exchange: Exchange, rest: str) -> None:
    request, word = _oldest_approval(exchange), narrow(rest).lower().rstrip(".。!")
    # Other words may be a condition, which the agent would never hear of.
    if word and word not in _ALWAYS:
        raise exchange.declined(words.ALLOW_TAKES)
    exchange.outcome.command = request.command(views.ALWAYS_ALLOW if word else views.ALLOW)


async def deny(exchange: Exchange, note: str) -> None:
    exchange.outcome.command = f"{_oldest_approval(exchange).command(views.DENY)} {note}"


async def answer(exchange: Exchange, rest: str) -> None:
    """`/answer TASK REQUEST CHOICE [NOTE]`, which is what a button sends."""
    named, number, choice, note = [*rest.split(maxsplit=3), "", "", "", ""][:4]
    task = await exchange.task(named)
    request = next((it for it in task.requests if str(it.request_id) == number), None)
    choices = views.choices(request, exchange.language) if request else []
    chosen = {str(place): it for place, it in enumerate(choices)}.get(choice)
    if request and request.kind == "question" and choice == str(WRITTEN):
        chosen, note = views.Choice(views.one_line(note), {"answer": note}), ""
    if request is None or chosen is None:
        raise exchange.declined(words.CLOSED)
    if request.kind != "question":
        exchange.require_admin()
    response = chosen.response | {"actor": exchange.actor, "note": note or None}
    await exchange.daemon.answer(task.task_id, request.request_id, **response)
    # A pressed button shows the answer in its own message.
    if not exchange.message.pressed:
        exchange.say(words.ANSWERED, answer=chosen.label)
