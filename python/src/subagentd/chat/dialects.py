"""A document in each platform's markup. Whatever its text holds, it shows as that text."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from .document import Code, Document, Span

# Nobody promises that a mention is harmless inside code, so it is broken there too.
_MENTION = re.compile(r"<(?=at\b|@)|@(?=_?all\b|所有人)", re.IGNORECASE)
_FEISHU_MARKUP = re.compile(r"[<>&*_~`\[\]\\|#$]|(?<=^)[-+=]|:(?=\w+:)", re.MULTILINE)
_ASCII_WORD = re.compile(r"([!-~]+)")
_MAY_BE_MARKUP = re.compile(r"[<>&*_~`\[\]\\|#]")
_URL = re.compile(r"https?://[\w./?&=%#:~+-]+")


def telegram_html(document: Document) -> str:
    def inline(span: Span) -> str:
        text = html.escape(span.text, quote=False)
        # Telegram lets code be in no other style.
        if span.code and not span.link:
            return f"<code>{text}</code>"
        for tag, is_on in (("b", span.bold), ("i", span.italic), ("s", span.strike)):
            text = f"<{tag}>{text}</{tag}>" if is_on else text
        return f'<a href="{html.escape(span.link)}">{text}</a>' if span.link else text

    def code(block: Code) -> str:
        text = html.escape(block.text, quote=False)
        if block.language:
            text = f'<code class="language-{block.language}">{text}</code>'
        return f"<pre>{text}</pre>"

    return "\n\n".join(
        code(block) if isinstance(block, Code) else "".join(map(inline, block.spans))
        for block in document
    )


def slack_rich_text(document: Document) -> dict[str, Any]:
    """Its text is never parsed, so nothing needs escaping."""

    def inline(span: Span) -> dict[str, Any]:
        style = {it: True for it in ("bold", "italic", "strike", "code") if getattr(span, it)}
        kind = {"type": "link", "url": span.link} if span.link else {"type": "text"}
        return {**kind, "text": span.text, **({"style": style} if style else {})}

    elements = []
    for block, following in zip(document, [*document[1:], None], strict=True):
        if isinstance(block, Code):
            kind, spans = "rich_text_preformatted", [Span(block.text)]
        else:
            kind, spans = "rich_text_section", [*block.spans, Span("\n\n" if following else "")]
        elements.append({"type": kind, "elements": [inline(it) for it in spans if it.text]})
    return {"type": "rich_text", "elements": elements}


def feishu_markdown(document: Document) -> str:
    """Feishu's cards read character references."""

    def inline(span: Span) -> str:
        text = span.text if span.code else _FEISHU_MARKUP.sub(_reference, span.text)
        text = _styled(replace(span, text=text))
        url = span.link.replace("(", "%28").replace(")", "%29")
        return f"[{text}]({url})" if url else text

    return _markdown(document, lambda spans: "".join(map(inline, spans)))


def _reference(found: re.Match[str]) -> str:
    return f"&#{ord(found[0])};"


def tencent_markdown(document: Document) -> str:
    """WeChat and WeCom document no escapes, so a word that could be markup is set as code."""

    def words(span: Span) -> Iterator[Span]:
        for word in filter(None, _ASCII_WORD.split(span.text)):
            risky = _MAY_BE_MARKUP.search(word) and not _URL.fullmatch(word)
            yield Span(word, code=True) if span.code or risky else replace(span, text=word)
        if span.link not in ("", span.text):
            is_risky = re.search(r"\*|~~|(?<![A-Za-z0-9])_", span.link)
            yield from (Span(" ("), Span(span.link, code=bool(is_risky)), Span(")"))

    def inline(spans: tuple[Span, ...]) -> str:
        runs = groupby(
            (it for span in spans for it in words(span)), lambda it: replace(it, text="")
        )
        joined = (replace(style, text="".join(it.text for it in run)) for style, run in runs)
        return "".join(map(_styled, joined))

    return _markdown(document, inline)


def _markdown(document: Document, inline: Callable[[tuple[Span, ...]], str]) -> str:
    def code(block: Code) -> str:
        fence = _fence(block.text, shortest=3)
        return f"{fence}{block.language}\n{block.text}\n{fence}"

    blocks = (code(it) if isinstance(it, Code) else inline(it.spans) for it in document)
    return without_mentions("\n\n".join(blocks))


def without_mentions(text: str) -> str:
    return _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _styled(span: Span) -> str:
    if span.code:
        fence = _fence(span.text, shortest=1)
        gap = " " if len(fence) > 1 else ""
        return f"{fence}{gap}{span.text}{gap}{fence}"
    marks = "~~" * span.strike + "**" * span.bold + "*" * span.italic
    # Marks count only beside text, and within a line.
    return re.sub(r"\S(?:.*\S)?", lambda words: f"{marks}{words[0]}{marks[::-1]}", span.text)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
