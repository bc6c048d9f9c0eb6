"""What a request and a reply are, whichever API carries them."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Json = dict[str, Any]

# What every reply claims to have cost.
INPUT_TOKENS = 100
OUTPUT_TOKENS = 10


@dataclass(frozen=True)
class Entry:
    """One text in the conversation so far. An image's text is its media type."""

    kind: Literal["user", "assistant", "result", "image"]
    text: str


@dataclass(frozen=True)
class Request:
    model: str
    entries: list[Entry]
    tools: dict[str, Json]  # name -> schema of its arguments
    wants_json: bool = False
    # All that it was told in the system's or the developer's voice.
    system: str = ""
    # How hard to think: a level, or a budget of tokens.
    effort: str = ""
    # What the service is to hold the answer to.
    schema: Json | None = None


@dataclass(frozen=True)
class Text:
    text: str

    def halves(self) -> list[str]:
        """Text is streamed in two pieces, so that clients have to join them."""
        middle = len(self.text) // 2
        return [half for half in (self.text[:middle], self.text[middle:]) if half]


@dataclass(frozen=True)
class Thought:
    text: str


def fresh_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json
    id: str = field(default_factory=lambda: fresh_id("call"))


Part = Text | Thought | Call


class CutError(Exception):
    """The connection is to break here."""


@dataclass(frozen=True)
class Parts:
    """A reply. It is lazy: taking the next part may wait for a gate, or raise `CutError`."""

    parts: Iterator[Part]
    # `length` or `filter`, if it is to end early.
    early_end: str | None = None

    def __iter__(self) -> Iterator[Part]:
        return self.parts

    def reason(self, usual: str, *, length: str, filtered: str) -> str:
        """Why it ended, in the words of an API."""
        return {None: usual, "length": length, "filter": filtered}[self.early_end]


class Api(Protocol):
    """A wire format."""

    def read(self, path: str, body: Json) -> Request: ...

    def whole(self, model: str, parts: Parts) -> Json: ...

    def stream(self, model: str, parts: Parts) -> Iterator[Json | str]: ...


def blocks(content: str | list[Json] | None) -> list[Json]:
    """Three of the APIs allow a bare string in place of a list of blocks."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content: str | list[Json] | None) -> str:
    return "\n".join(block["text"] for block in blocks(content) if "text" in block)


def dig(value: object, *keys: str) -> Any:
    """What lies under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def system_text(messages: list[Json]) -> str:
    roles = ("system", "developer")
    return "\n".join(text_of(each["content"]) for each in messages if each.get("role") in roles)


def image_at(data_url: str) -> Entry:
    return Entry("image", data_url.removeprefix("data:").partition(";")[0])
