"""A message as blocks of styled text, which no platform's markup can be mistaken for."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Span:
    text: str
    bold: bool = False
    italic: bool = False
    strike: bool = False
    code: bool = False
    link: str = ""

    @property
    def spelled_out(self) -> str:
        """For where a link cannot be pressed."""
        return self.text if self.link in ("", self.text) else f"{self.text} ({self.link})"


@dataclass(frozen=True)
class Paragraph:
    spans: tuple[Span, ...]
    kind: Literal["paragraph"] = "paragraph"

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)

    def cut(self, start: int, end: int) -> "Paragraph":
        spans, offset = [], 0
        for span in self.spans:
            if text := span.text[max(start - offset, 0) : max(end - offset, 0)]:
                spans.append(replace(span, text=text))
            offset += len(span.text)
        return Paragraph(tuple(spans))


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""
    kind: Literal["code"] = "code"

    def cut(self, start: int, end: int) -> "Code":
        return replace(self, text=self.text[start:end])


Block = Paragraph | Code
Document = Sequence[Block]


def plain(*lines: str) -> Paragraph:
    return Paragraph((Span("\n".join(lines)),))


def bold(text: str) -> Paragraph:
    return Paragraph((Span(text, bold=True),))


def text_of(document: Document) -> str:
    return "\n\n".join(block.text for block in document)


def with_links(document: Document) -> str:
    """Its text, with each link's address after it."""
    return "\n\n".join(
        block.text if isinstance(block, Code) else "".join(it.spelled_out for it in block.spans)
        for block in document
    )


def split(document: Document, fits: Callable[[Document], bool]) -> Iterator[list[Block]]:
    """Pieces that each fit. A block is cut only if it is too long for a piece of its own."""
    rest = [block for block in document if block.text.strip()]
    while rest:
        piece, rest = _first_piece(rest, fits)
        if piece:
            yield piece


def _first_piece(
    blocks: list[Block], fits: Callable[[Document], bool]
) -> tuple[list[Block], list[Block]]:
    def fitting(block: Block, after: list[Block]) -> int:
        return _most(len(block.text), lambda length: fits([*after, block.cut(0, length)]), 4096)

    whole = _most(len(blocks), lambda count: fits(blocks[:count]), 16)
    piece, rest = blocks[:whole], blocks[whole:]
    if not rest or (piece and fits(rest[:1])):
        return piece, rest
    # An empty piece takes a character even if that does not fit, or this would never end.
    head, tail = _cut(rest[0], max(fitting(rest[0], piece), not piece))
    return [*piece, *_unless_blank(head)], [*_unless_blank(tail), *rest[1:]]


def _unless_blank(block: Block) -> list[Block]:
    return [block] if block.text.strip() else []


def _most(limit: int, holds: Callable[[int], bool], guess: int) -> int:
    """The greatest number up to `limit` that it holds for, with no try far above the answer."""
    while holds(guess := min(guess, limit)):
        if guess == limit:
            return limit
        guess *= 2
    return bisect_left(range(1, guess), True, key=lambda number: not holds(number))


def _cut(block: Block, length: int) -> tuple[Block, Block]:
    """At a line's end, or else between words, if there is one in the second half."""
    text = block.text
    for gap in ("\n",) if isinstance(block, Code) else ("\n", " "):
        if (at := text.rfind(gap, length // 2, length + 1)) > 0:
            return block.cut(0, at), block.cut(at + 1, len(text))
    return block.cut(0, length), block.cut(length, len(text))
