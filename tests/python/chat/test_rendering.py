"""From an agent's Markdown to what a reader sees, with no process and no clock."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins.markup import Html, mentions_everyone, read_markdown

from subagentd.chat import dialects
from subagentd.chat.document import Code, plain, split, text_of
from subagentd.chat.markdown import parse
from subagentd.chat.pace import Pace
from subagentd.chat.platform import Place, Rate

READERS = {
    "telegram": lambda document: Html(dialects.telegram_html(document)).text,
    "feishu": lambda document: read_markdown(dialects.feishu_markdown(document)),
    "tencent": lambda document: read_markdown(dialects.tencent_markdown(document)),
}
CODE = [
    "Vec<String>",
    "a || b || c",
    "__init__.py and snake_case_name",
    "src/**/*.rs and **/*.py",
    "**/*.rs and **/*.py",
    "*.rs, *.py",
    "f(*args, **kwargs)",
    "2*3*4 or a * b * c",
    "handlers[kind](event)",
    r"C:\dir\_x and \d+\.\d+",
    "&amp; &lt; &#60;",
    "<script>alert(1)</script>",
    "~/a and ~/b, $x and $y",
    "[key]: value",
]
PIECES = [*"<>&*_`~[]()|\\#@-+=!: \nx世", "at id=all", "all", "所有人", "```", "http://a.b/", "1. "]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
thorough = settings(max_examples=300, deadline=None, database=None, derandomize=True)


def bare(text):
    return "".join(text.split())


@pytest.mark.parametrize("reader", READERS)
def test_code_keeps_its_characters_with_or_without_backticks(reader):
    for code in CODE:
        for source in (f"Use {code} here.", f"Use `{code}` here."):
            assert READERS[reader](parse(source)) == f"Use {code} here."
        assert code in READERS[reader](parse(f"```\n{code}\n```"))


@pytest.mark.parametrize("reader", READERS)
@thorough
@given(text=TEXTS)
def test_any_text_and_any_code_shows_as_it_is(reader, text):
    # A list's marks become the platform's own, which is no loss to a reader.
    line = "x " + " ".join(text.split())
    assert bare(READERS[reader]([plain(line)])) == bare(line)
    assert bare(READERS[reader]([Code(text)])) == bare(text)


@thorough
@given(text=TEXTS)
def test_no_answer_mentions_everyone(text):
    document = parse(text)
    assert not mentions_everyone(dialects.feishu_markdown(document))
    assert not mentions_everyone(dialects.tencent_markdown(document))
    assert Html(dialects.telegram_html(document)).is_balanced


@thorough
@given(texts=st.lists(TEXTS, max_size=6), limit=st.integers(1, 40))
def test_splitting_loses_nothing_and_every_piece_fits(texts, limit):
    document = [Code(text) if number % 2 else plain(text) for number, text in enumerate(texts)]
    pieces = list(split(document, lambda piece: len(text_of(piece)) <= limit))
    assert all(0 < len(text_of(piece)) <= limit for piece in pieces)
    assert bare("".join(map(text_of, pieces))) == bare(text_of(document))


@pytest.mark.parametrize(
    "source",
    ["*" * 700 + "end" + "*" * 700, "_" * 1500 + "end" + "_" * 1500, ">" * 120 + " end"],
    ids=["stars", "underscores", "quotes"],
)
def test_an_answer_that_nests_too_deeply_is_shown_as_it_is(source):
    assert text_of(parse(source)) == source


def test_a_spelled_out_link_keeps_its_characters():
    document = parse("[the file](https://a.b/pkg/__init__.py)")
    assert READERS["tencent"](document) == "the file (https://a.b/pkg/__init__.py)"


def test_a_table_is_aligned_also_with_wide_characters():
    (table,) = parse("| a | 名称 |\n|---|---|\n| 世界 | [x](https://a.b) |")
    assert table == Code("a    | 名称\n---- | ---------------\n世界 | x (https://a.b)")


def test_progress_leaves_half_of_a_rate_to_answers():
    pace, place = Pace((Rate(4, 10),)), Place("any", "chat")
    taken = [False, False, False, True, True, True]
    waits = [pace.take(place, 0, is_edit=False, is_urgent=it) for it in taken]
    assert waits == [0, 0, 10, 0, 0, 10]
    assert pace.take(Place("any", "other"), 0, is_edit=False, is_urgent=False) == 0


def test_a_slow_call_counts_from_its_reply():
    pace, slow, other = Pace((Rate(1, 1, "bot"),)), Place("any", "slow"), Place("any", "other")
    take = partial(pace.take, is_edit=False, is_urgent=True)
    assert [take(slow, 0), take(other, 2)] == [0, 1]
    pace.finish(slow, 3, is_edit=False)
    assert [take(other, 3.5), take(other, 4)] == [0.5, 0]
