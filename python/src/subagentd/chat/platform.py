"""What the core and a platform's adapter need of each other."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, Literal, Protocol

from .document import Block, Document

MIB = 1024 * 1024


@dataclass(frozen=True)
class Place:
    """A chat, or a thread in one."""

    platform: str
    chat: str
    thread: str = ""
    group: bool = False
    #: What the adapter needs to reply there. The newest that is not empty is kept.
    context: str = ""

    @property
    def key(self) -> str:
        """Its conversation's key in the daemon."""
        return ":".join(filter(None, [self.platform, self.chat, self.thread]))


def platform_of(key: str) -> str:
    """From a `Place`'s key."""
    return key.partition(":")[0]


@dataclass(frozen=True)
class Attachment:
    name: str
    #: What the adapter needs to download it.
    source: dict[str, str]
    size: int = 0


@dataclass
class Content:
    text: str = ""
    attachments: list[Attachment] = field(default_factory=list)

    def __post_init__(self) -> None:
        # JSON can carry half of an emoji, which could be neither stored nor acknowledged.
        self.text = self.text.encode(errors="replace").decode()


@dataclass
class Message:
    """Something that a user has said to the bot, without the mention; or a button's command."""

    #: The same when the platform delivers it again.
    id: str
    place: Place
    user: str
    content: Content
    #: What it quotes: the content, or an id to `fetch` that by.
    quote: Content | str | None = None
    #: The id of its thread's first message, which a new task is given too.
    root: str = ""
    pressed: bool = False
    #: By the platform's clock, in seconds.
    sent_at: float | None = None
    #: It followed a slash command of the platform's, so a command of ours needs no slash.
    is_slashed: bool = False


@dataclass(frozen=True)
class Button:
    label: str
    #: Comes back as a message's text. At most 64 bytes.
    command: str
    #: What to type instead, where there are no buttons.
    typed: str = ""
    #: A press settles the matter, so the other buttons are of no more use.
    settles: bool = False


class Rank(IntEnum):
    """What goes first when sends are short."""

    ESSENTIAL = 0
    EXTRA = 1
    PROGRESS = 2


@dataclass(frozen=True)
class Post:
    """A message of the bot's."""

    blocks: list[Block] = field(default_factory=list)
    buttons: list[Button] = field(default_factory=list)
    #: A later post with the same tag replaces this one.
    tag: str = ""
    #: It is sent only as a replacement.
    edit_only: bool = False
    rank: Rank = Rank.ESSENTIAL
    #: How many of its last blocks stay in the chat if it has to go as a file.
    ending: int = 1


@dataclass(frozen=True)
class File:
    name: str
    data: bytes
    rank: Rank = Rank.ESSENTIAL

    @property
    def is_picture(self) -> bool:
        """Whether every platform can show it in the chat."""
        return self.data.startswith((b"\x89PNG", b"\xff\xd8\xff")) and len(self.data) < 10**7


@dataclass(frozen=True)
class Rate:
    count: int
    seconds: float
    per: Literal["chat", "group", "bot"] = "chat"
    counts: Literal["all", "sends", "edits"] = "all"


@dataclass(frozen=True)
class Abilities:
    file_bytes: int
    rates: tuple[Rate, ...]
    #: Which of its messages the bot can change.
    edits: Literal["all", "progress", "none"] = "all"
    #: How many a message may have.
    buttons: int = 10
    #: Buttons come on a card of their own, with little room for text.
    buttons_apart: bool = False
    #: How many messages the bot may send after each of the user's.
    allowance: int | None = None
    #: A longer text goes as a file.
    pieces: int = 5


class PlatformError(Exception):
    """Its text is fit for the log: it holds no secret."""


class BusyError(PlatformError):
    """The platform is throttling or out of reach. The same call may work later."""

    def __init__(self, why: str, retry_after: float | None = None) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class HeldError(PlatformError):
    """The bot may not write in this chat until someone there writes to it."""


class RejectedError(PlatformError):
    """The platform will never take this call."""


class FatalError(PlatformError):
    """Only the operator can help, as when the credentials are wrong."""


class Link(Protocol):
    """The gateway, as an adapter sees it."""

    def receive(self, *messages: Message) -> None:
        """Returns once they are on disk. Only then may they be acknowledged."""

    def alive(self) -> None:
        """The platform has just been heard from."""

    def is_admin(self, user: str) -> bool: ...

    def recall(self, name: str) -> str:
        """What was remembered under this name, or nothing."""

    def remember(self, name: str, value: str, *, for_ever: bool = False) -> None:
        """Keeps it across restarts; for a week, by default."""


class Platform(ABC):
    name: ClassVar[str]
    abilities: ClassVar[Abilities]

    @abstractmethod
    async def check(self) -> str:
        """Proves the credentials, and returns the bot's name."""

    @abstractmethod
    async def listen(self, link: Link) -> None:
        """Receives over one connection, until that fails or this is cancelled."""

    @abstractmethod
    def fits(self, document: Document) -> bool:
        """Whether one message can hold it."""

    @abstractmethod
    async def send(self, place: Place, post: Post, key: str) -> str:
        """Returns an id to edit it by. `key` is the same each time that this post is tried."""

    @abstractmethod
    async def send_file(self, place: Place, file: File, key: str) -> None: ...

    @abstractmethod
    async def download(self, attachment: Attachment) -> File: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def edit(self, place: Place, message: str, post: Post) -> None:
        raise RejectedError(f"{self.name} cannot edit a message")

    async def fetch(self, place: Place, message: str) -> Content:
        """An earlier message."""
        raise RejectedError(f"{self.name} does not give out earlier messages")

    async def show_typing(self, place: Place) -> None:  # noqa: B027
        """Stands in for progress where nothing can be edited."""
