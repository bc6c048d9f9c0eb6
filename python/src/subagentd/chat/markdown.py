"""An agent's Markdown as a document, read so that code outside backticks keeps its characters."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from .document import Block, Code, Paragraph, Span


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        # So `handlers[kind](event)` stays text, and no link is a mention, as `tg://user` would be.
        return url.startswith(("http://", "https://"))


# This preset has no HTML. The other rules would swallow parts of `\d\.`, `&amp;` and `[x]: y`.
_PARSER = _Parser("js-default").disable(["escape", "entity", "reference", "image"])
_CELL_BORDER = re.compile(r"(?<!\\)\|")
#: The parser drops blocks that nest 100 deep, and deep emphasis would overflow the stack.
_DEEPEST = 50
_INDENT = "\N{EM SPACE}"


def parse(markdown: str) -> list[Block]:
    lines = re.split(r"\r\n?|\n", markdown)
    tokens = _PARSER.parse(markdown)
    if any(it.level > _DEEPEST for token in tokens for it in (token, *(token.children or ()))):
        return [Code(markdown)]
    return list(_blocks(SyntaxTreeNode(tokens), lines, depth=0))


def _blocks(parent: SyntaxTreeNode, lines: list[str], depth: int) -> Iterator[Block]:
    for node in parent.children:
        match node.type:
            case "fence" | "code_block":
                language = re.match(r"[\w+#-]{0,20}", node.info.strip())
                yield Code(node.content.removesuffix("\n"), language[0] if language else "")
            case "paragraph" | "heading":
                style = Span("", bold=node.type == "heading")
                yield Paragraph(tuple(_spans(node.children[0], style)))
            case "bullet_list" | "ordered_list":
                yield from _list(node, lines, depth)
            case "blockquote":
                yield from (_lead("│ ", block) for block in _blocks(node, lines, depth))
            case "table":
                yield _table(node, lines)
            case "hr":
                yield Paragraph((Span("────────"),))


def _lead(marker: str, block: Block) -> Block:
    return Paragraph((Span(marker), *block.spans)) if isinstance(block, Paragraph) else block


def _list(node: SyntaxTreeNode, lines: list[str], depth: int) -> list[Block]:
    """Items that follow each other are lines of one paragraph."""
    blocks: list[Block] = []
    for item in node.children:
        marker = _INDENT * depth + (f"{item.info}. " if item.info else "• ")
        first, *rest = list(_blocks(item, lines, depth + 1)) or [Paragraph(())]
        for block in (_lead(marker, first), *rest):
            last = blocks[-1] if blocks else None
            if isinstance(last, Paragraph) and isinstance(block, Paragraph):
                blocks[-1] = Paragraph((*last.spans, Span("\n"), *block.spans))
            else:
                blocks.append(block)
    return blocks


def _spans(parent: SyntaxTreeNode, style: Span) -> Iterator[Span]:
    for node in parent.children:
        match node.type:
            case "softbreak" | "hardbreak":
                yield Span("\n")
            case "code_inline":
                yield replace(style, text=node.content, code=True)
            case "link":
                yield from _spans(node, replace(style, link=str(node.attrs["href"])))
            case "strong" | "em" | "s" if _is_literal(node):
                mark = replace(style, text=node.markup)
                yield from (mark, *_spans(node, style), mark)
            case "strong":
                yield from _spans(node, replace(style, bold=True))
            case "em":
                yield from _spans(node, replace(style, italic=True))
            case "s":
                yield from _spans(node, replace(style, strike=True))
            case _ if node.content:
                yield replace(style, text=node.content)


def _is_literal(emphasis: SyntaxTreeNode) -> bool:
    """Whether its marks belong to code, as in `__init__.py`, `2*3*4` and `src/**/*.rs`."""
    before, inside = emphasis.previous_sibling, emphasis.children
    is_joined = before is not None and re.search(r"[A-Za-z0-9/\\.)\]*]$", before.content)
    is_pattern = inside and inside[-1].content.endswith(("/", "."))
    is_pattern = is_pattern and inside[0].content.startswith(("/", "."))
    return bool(is_joined or is_pattern) or emphasis.markup.startswith("_")


def _table(table: SyntaxTreeNode, lines: list[str]) -> Code:
    """Columns in a fixed-width font, since few platforms have tables."""
    start, end = table.map or (0, 0)
    source = lines[start:end]
    rows = [[*map(_cell_text, row.children)] for part in table.children for row in part.children]
    # A cell with `a || b` has been taken for three, and the row has lost its end.
    if any(len(_CELL_BORDER.split(line.strip().strip("|"))) > len(rows[0]) for line in source):
        return Code("\n".join(source))
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    padded = (
        [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in rows
    )
    return Code("\n".join(" | ".join(row).rstrip() for row in padded))


def _cell_text(cell: SyntaxTreeNode) -> str:
    return "".join(span.spelled_out for span in _spans(cell.children[0], Span("")))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(it) in "WF" else 1 for it in text)
