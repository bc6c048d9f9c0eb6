"""Approvals and questions, by button and by typing."""

from copy import copy

import pytest
from harness import eventually
from stand_ins import ADMIN, USER


@pytest.fixture
def gateway(unlaunched):
    unlaunched.config["mode"] = "ask"
    return unlaunched.launch()


def answers(daemon):
    events = daemon.events(daemon.tasks()[0], "answer")
    return [(it.get("decision"), it.get("actor")) for it in events]


def test_an_approval_is_answered_once_also_after_a_restart(gateway, daemon, chat):
    chat.say("RUN echo '<made>' >file\nRUN cat file")
    asked = chat.offers("Allow")
    assert chat.texts("echo '<made>' >file")
    gateway.sent_all()
    gateway.kill()
    gateway.launch()
    as_it_was = copy(asked)
    chat.press(asked, "Allow")
    assert "<made>" in chat.shows("Changed files").text
    if chat.has_buttons:
        eventually("the buttons to go", lambda: not asked.buttons)
        chat.press(as_it_was, "Deny")
        chat.shows("no longer open")
    assert answers(daemon) == [("allow", f"{chat.name}:{ADMIN}")]


def test_only_an_admin_approves_merges_or_widens(gateway, daemon, chat):
    chat.say("RUN echo made >file", user=USER)
    chat.press(chat.offers("Allow"), "Allow", user=USER)
    chat.shows("Only an admin")
    for command in ("/allow", "/merge", "/mode full", "/agent shell"):
        chat.reply_to(command, "Only an admin", user=USER)
    (task,) = daemon.tasks()
    assert (task["status"], task["mode"], task["agent"]) == ("waiting", "ask", "scripted")


def test_allow_and_deny_can_be_typed(gateway, daemon, chat):
    chat.say("RUN echo 1 >one\nRUN echo 2 >two\nRUN echo 3 >three")
    for command, reply in [("1 >one", "／ALLOW"), ("2 >two", "/deny not so"), ("3 >three", "why?")]:
        eventually(command, lambda c=command: [it for it in chat.texts(c) if "Allow this" in it])
        gateway.sent_all()
        chat.say(reply)
    end = chat.shows("Changed files: 1").text
    assert "not so" in end
    assert "why?" in end
    assert [decision for decision, _ in answers(daemon)] == ["allow", "deny", "deny"]


@pytest.mark.only("wechat")
def test_allow_with_other_words_approves_nothing(gateway, daemon, chat):
    chat.reply_to("RUN echo made >file", "Allow this")
    gateway.sent_all()
    assert "/allow takes" in chat.reply_to("/allow only if it is safe", "").text
    assert answers(daemon) == []
    chat.reply_to("/allow Always.", "Always allow")


def test_a_question_takes_a_choice_or_text(gateway, chat):
    chat.say("ASK")
    # The progress message has the question too, without its choices.
    assert "Which?" in chat.shows("Blue").text
    if chat.has_buttons:
        chat.press(chat.offers("Blue"), "Blue")
    else:
        chat.say("\N{FULLWIDTH DIGIT TWO}")
    chat.shows("Blue it is")
    chat.reply_to("ASK", "or write your answer")
    gateway.sent_all()
    chat.reply_to("Green", "Green it is")


@pytest.mark.only("wechat")
def test_yes_does_not_approve_what_was_asked_after_it_was_written(gateway, daemon, chat):
    chat.refuse("throttled", "Allow this", times=2)
    chat.say("RUN echo made >file")
    eventually("the request", lambda: [it for it in daemon.tasks() if it["requests"]])
    chat.say("yes")
    chat.offers("Allow")
    eventually("the message", lambda: daemon.events(daemon.tasks()[0], "message")[2:])
    assert answers(daemon) == []
