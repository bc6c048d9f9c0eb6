"""What the bot and a chat platform need of each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from aiohttp import web


@dataclass(frozen=True)
class Message:
    """Text from a user. `id` is the same when the platform delivers it again."""

    id: str
    chat: str
    user: str
    text: str
    #: Greater for a later message in the same chat.
    order: int


@dataclass(frozen=True)
class Button:
    label: str
    data: str


@dataclass(frozen=True)
class Reaction:
    """To a press: a passing notice, and perhaps text to replace the message and its buttons."""

    notice: str
    replacement: str | None = None


class BusyError(Exception):
    """The platform is throttling or out of reach. The same call may work later."""


class RejectedError(Exception):
    """The platform will never take this call: the message is gone, say, or the bot is blocked."""


class Listener(Protocol):
    async def on_message(self, message: Message) -> None: ...

    async def on_press(self, user: str, data: str) -> Reaction: ...


class Platform(Protocol):
    """All text is plain: nothing that an agent writes may become markup or a mention."""

    name: str
    message_bytes: int

    def routes(self, listener: Listener) -> list[web.RouteDef]:
        """Where the platform pushes its events, if it does."""

    async def run(self, listener: Listener) -> None:
        """Receives events, for ever."""

    async def send(self, chat: str, text: str, buttons: Sequence[Button] = ()) -> str:
        """Returns the new message's id."""

    async def edit(self, chat: str, message: str, text: str) -> None: ...

    async def delete(self, chat: str, message: str) -> None: ...
