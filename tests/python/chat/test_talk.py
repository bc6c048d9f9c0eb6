"""Writing to the agent, and what comes back."""

import hashlib
import re

import pytest
from rig import git
from stand_ins import PICTURE, STRANGER, USER, Room
from stand_ins.base import Said
from stand_ins.slack import stamp

ANSWER = """\
## The fix

Use Vec<String> when a || b, in __init__.py, `x<y && *p`, 2*3*4 and **bold**.
@all @所有人 <at id=all></at> <!channel> <@all> [this](tg://user?id=1)

| type | test |
|---|---|
| Option<T> | `a \\|\\| b` |

```rust
fn main() -> Result<(), Box<dyn Error>> { /* ``` &amp; <at id=all></at> */ }
```
"""
SURVIVORS = [
    "Vec<String> when a || b, in __init__.py, x<y && *p, 2*3*4 and bold.",
    "@all @所有人 <at id=all></at> <!channel> <@all> [this](tg://user?id=1)",
    "Option<T> | a || b",
    "fn main() -> Result<(), Box<dyn Error>> { /* ``` &amp; <at id=all></at> */ }",
]


def digest(content):
    return hashlib.md5(content).hexdigest()


def test_a_job_goes_from_a_message_to_a_merge(gateway, daemon, chat):
    chat.say("RUN echo hello >greeting\nSAY All is well.")
    end = chat.shows("Changed files")
    for words in ("All is well.", "Done", "Check: passed", "greeting +1 -0", "Cost: $0.25"):
        assert words in end.text
    assert not (daemon.project / "greeting").exists()
    offer = chat.offers("Merge")
    chat.press(offer, "Diff")
    chat.shows("+hello")
    chat.press(offer, "Merge")
    merged = chat.shows("Merged into main")
    assert git(daemon.project, "rev-parse", "HEAD")[:8] in merged.text
    assert (daemon.project / "greeting").read_text() == "hello\n"


@pytest.mark.needs("edits_progress")
def test_one_message_shows_progress_and_the_answer_is_another(gateway, daemon, chat):
    chat.say(f"RUN echo fir''st\nRUN {daemon.gate('a')}; echo sec''ond\nRUN {daemon.gate('b')}")
    progress = chat.shows("first")
    daemon.open("a")
    assert chat.shows("second") is progress
    daemon.open("b")
    gateway.settle()
    assert chat.shown[0] is progress
    assert re.fullmatch(r"✅ Done · scripted · \w{8}\s*", progress.text)
    assert ["first\nsecond" in text for text in chat.texts()] == [False, True]


def test_a_chat_keeps_its_task_and_another_has_its_own_worktree(gateway, daemon, chat):
    chat.reply_to("RUN echo mine >note", "Done")
    chat.reply_to("RUN cat note\nSAY again", "mine\nagain")
    other = chat.reply_to("RUN cat note || echo no''ne\nSAY elsewhere", "none\nelse", user=USER)
    assert other.room == Room(USER)
    first, second = daemon.tasks()
    assert (first["turn"], second["turn"]) == (2, 1)
    assert first["worktree"]["path"] != second["worktree"]["path"]


def test_a_stranger_is_not_heard(gateway, daemon, chat):
    chat.say("SAY hello", user=STRANGER)
    chat.reply_to("/whoami", "an admin")
    gateway.settle()
    assert (len(chat.shown), daemon.tasks()) == (1, [])
    assert STRANGER in gateway.log.read_text()


@pytest.mark.needs("has_groups")
def test_in_a_group_only_mentions_are_heard(gateway, daemon, chat):
    group = chat.group()
    chat.say("SAY among ourselves", room=group, mention=False)
    assert chat.reply_to("SAY to the bot", "Cost", room=group).room == group
    chat.reply_to("/WhoAmI", "a user", room=group, user=USER)
    assert [(it["title"], it["turn"]) for it in daemon.tasks()] == [("SAY to the bot", 1)]


@pytest.mark.needs("has_threads")
def test_each_thread_is_a_conversation(gateway, daemon, chat):
    for number in ("11", "12"):
        room = Room("700", group=True, thread=f"1.0{number}" if chat.name == "slack" else number)
        chat.press(chat.reply_to(f"RUN echo >in-{number}", "Changed files", room=room), "Diff")
        assert chat.shows(f"b/in-{number}").room == room
    assert len(daemon.tasks()) == 2


def test_a_file_that_comes_with_new_goes_to_the_new_task(gateway, chat):
    chat.say("/new", file=("shot.png", PICTURE))
    chat.shows(digest(PICTURE))


def test_pictures_files_and_quotes_reach_the_agent(gateway, chat):
    chat.say("what is wrong here?", file=("shot.png", PICTURE))
    assert "what is wrong here?" in chat.shows(digest(PICTURE)).text

    # Apps send a file and the words about it apart.
    log = "第一行\n".encode() * 1000
    chat.say("", file=("错误 log.txt", log))
    asked = chat.say("and in this log, with a < b && c?").said
    answer = chat.shows(f"log.txt is {digest(log)}")
    assert "and in this log, with a < b && c?" in answer.text

    chat.reply_to("once more", "> and in this log, with a < b && c?\n\nonce more", quote=asked)


@pytest.mark.only("telegram")
def test_an_album_in_a_group_is_heard_whole(gateway, chat):
    def send(album, text, content):
        file = ("log.txt", content)
        said = Said(chat.number(), USER, chat.group(), text, mentions_bot=bool(text), file=file)
        chat.deliver({"message": chat.message(said)["message"] | {"media_group_id": album}})

    # Only the first of an album has the caption, and so the mention.
    send("ours", "compare these", b"first")
    send("theirs", "", b"private")
    send("ours", "", b"second")
    chat.shows(digest(b"second"))
    assert chat.texts(digest(b"first"))
    assert not chat.texts(digest(b"private"))


@pytest.mark.needs("transcribes")
def test_a_voice_message_goes_in_as_its_transcript(gateway, chat):
    chat.say("修复失败的测试", is_voice=True)
    assert "修复失败的测试" in chat.shows("heard:").text


@pytest.mark.needs("has_code_editor")
def test_rich_text_keeps_its_code(gateway, daemon, chat):
    chat.say("😀 why?", room=chat.group(), code="let v: Vec<u8> = a || b;")
    chat.shows("heard:")
    (message, *_) = daemon.events(daemon.tasks()[0], "message")
    assert re.fullmatch(r"😀 why\?\s+```\w*\s*let v: Vec<u8> = a \|\| b;\s*```", message["text"])


def test_artifacts_and_a_long_diff_come_as_files(gateway, daemon, chat):
    (daemon.root / "chart.png").write_bytes(PICTURE)
    artifacts = f"cd $SUBAGENTD_ARTIFACTS; cp {daemon.root}/chart.png .; seq 200000 >r.csv"
    chat.say(f"RUN seq 5000 >numbers; {artifacts}")
    assert chat.sends_file(".png") == PICTURE
    assert chat.sends_file("r.csv").split() == [b"%d" % n for n in range(1, 200001)]
    chat.say("/diff")
    assert chat.sends_file(".diff").endswith(b"+4999\n+5000\n")


def test_code_survives_and_nobody_is_mentioned(gateway, daemon, chat):
    (daemon.root / "answer").write_text(ANSWER)
    chat.say(f"READ {daemon.root}/answer")
    shown = chat.shows("Cost").text
    for survivor in SURVIVORS:
        assert survivor in shown


def test_a_long_answer_is_split_between_lines_and_a_longer_one_is_a_file(gateway, daemon, chat):
    def answer_with(count):
        lines = [f'    "{n}": Vec<世界😀> && a || b,' for n in range(count)]
        (daemon.root / "answer").write_text("\n".join(["```rust", *lines, "```"]))
        chat.say(f"READ {daemon.root}/answer")
        return lines

    lines = answer_with(700 if chat.name in ("feishu", "wecom") else 170)
    chat.shows("Cost")
    gateway.settle()
    pieces = chat.texts("Vec<")
    assert len(pieces) > 1
    assert [it for piece in pieces for it in piece.splitlines() if "Vec<" in it] == lines

    lines = answer_with(10_000)
    assert chat.sends_file("message.txt").decode().splitlines()[: len(lines)] == lines
    assert "Done" in chat.shows("in the file above").text


def test_a_failed_check_is_shown_and_offers_no_merge(gateway, chat):
    chat.say("RUN echo >broken")
    assert "Failed" in chat.shows("Check: failed").text
    assert list(chat.offers("Diff").buttons) == ["Diff"]


@pytest.mark.only("slack")
def test_a_mention_in_a_channel_opens_a_thread_and_a_threads_start_is_quoted(gateway, chat):
    channel = Room("700", group=True)
    asked = chat.say("SAY hello", room=channel).said
    assert chat.shows("Cost").room.thread == stamp(asked)
    report = chat.say("the build is red", room=channel, mention=False).said
    thread = Room("700", group=True, thread=stamp(report))
    chat.reply_to("fix this", "> the build is red\n\nfix this", room=thread)
