"""What a reader sees of a platform's markup. Whatever is taken for a tag or a mark is gone."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_EVERYONE = re.compile(r"<at\s|<@|@_?all\b|@所有人", re.IGNORECASE)


class Html(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.text, self.tags, self.open, self.is_balanced = "", set(), [], True
        self.feed(source)
        self.close()
        self.is_balanced &= not self.open

    def handle_starttag(self, tag, _):
        self.tags.add(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        self.is_balanced &= bool(self.open) and self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def read_markdown(source):
    return Html(_MARKDOWN.render(source)).text.removesuffix("\n").replace("\u200b", "")


def mentions_everyone(source):
    """Also inside code, since no platform promises that it is harmless there."""
    return bool(_EVERYONE.search(source))


def utf16_length(text):
    return len(text.encode("utf-16-le")) // 2
