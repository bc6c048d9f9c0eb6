"""Races, and tasks that change their agent, wait for a limit or run out of budget."""

import re

import pytest
from harness import eventually
from rig import git
from stand_ins import USER

once = pytest.mark.only("feishu")
OTHER_WINS = "RUN echo $AGENT >by; [ $AGENT = other ] || echo >broken\nSAY I have tried."


def start_held(daemon, chat):
    chat.say(f"/race scripted other RUN {daemon.gate()}\n{OTHER_WINS}")
    eventually("work", lambda: sum("until" in str(it["activity"]) for it in daemon.tasks()) == 2)


def test_the_chat_goes_on_with_the_winner_also_after_a_kill(gateway, daemon, chat):
    start_held(daemon, chat)
    gateway.kill()
    gateway.launch()
    daemon.open()
    assert "Check: passed · +1 -0 · Cost: $0.25" in chat.shows("other has won").text
    chat.press(chat.offers("Merge"), "Merge")
    chat.shows("Merged into main")
    assert git(daemon.project, "show", "HEAD:by") == "other\n"
    chat.reply_to("RUN echo still $AGENT", "still other")
    gateway.settle()
    assert len(daemon.tasks()) == 2
    assert len([it for it in chat.texts("I have tried.") if "Done" in it]) == 1


@once
def test_a_running_race_is_shown_and_stopped_and_takes_no_message(gateway, daemon, chat):
    start_held(daemon, chat)
    for text in ("hurry", "/merge", "/race other,other again"):
        chat.reply_to(text, "A race is running")
    assert "Working · other" in chat.reply_to("/status", "Race").text
    chat.reply_to("/stop", "/tasks lists the entries")
    assert [it["status"] for it in daemon.tasks()] == ["stopped"] * 2
    chat.reply_to("/tasks", "/switch")
    chat.reply_to("/switch 1", "now go to")
    chat.reply_to("RUN echo just $AGENT", "just other")


@once
def test_each_entry_asks_for_itself_and_a_race_may_have_no_winner(gateway, daemon, chat):
    chat.say("/race Scripted， other： ASK")
    eventually("both questions", lambda: len(chat.texts("or write your answer")) == 2)
    gateway.sent_all()
    chat.reply_to("Green", "Answered: Green")
    eventually("one to be left", lambda: sum("Blue" in it.buttons for it in chat.shown) == 1)
    chat.press(chat.offers("Blue"), "Blue")
    chat.shows("No winner")
    finals = [daemon.events(it, "turn_end")[0]["final"] for it in daemon.tasks()]
    assert sorted(finals) == ["Blue it is", "Green it is"]


@once
def test_a_race_that_is_refused_leaves_the_chats_task_alone(gateway, daemon, chat):
    chat.reply_to("/project notes", "Project")
    chat.reply_to("SAY one", "Cost")
    for text in ("/race", "/race fix it", "/race other fix it", "/race other,scripted"):
        assert re.search(r"as in: /race \w+,\w+ ", chat.reply_to(text, "two or more").text)
    chat.reply_to("/race other,scirpted fix it", "There is no scirpted")
    chat.reply_to("/race other,shell true", "Only an admin", user=USER)
    chat.reply_to("/race other,scripted fix it", "needed to judge a race")
    chat.reply_to("SAY two", "Cost: $0.50")
    assert len(daemon.tasks()) == 1


@once
def test_an_outage_is_not_the_end_and_a_spent_budget_is_named(gateway, daemon, chat):
    chat.reply_to("/project spare", "Project")
    end = chat.reply_to("LIMIT scripted\nSAY All is well.", "Cost").text
    assert "Done · other" in end
    assert "scripted is limited, so the task has gone on with other" in end
    assert not chat.texts("Failed") + chat.texts("429")
    chat.reply_to("SAY more", "Cost: $0.50")
    assert "budget" in chat.reply_to("SAY too much", "Refused").text


@once
def test_a_task_that_waits_for_a_limit_says_why(gateway, daemon, chat):
    chat.reply_to("/project spare", "Project")
    assert "Queued" in chat.reply_to("LIMIT scripted\nLIMIT other", "is limited until").text
    chat.reply_to("/stop", "Stopped")
