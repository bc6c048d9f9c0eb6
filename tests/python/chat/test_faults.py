"""Nothing lost and nothing twice, whatever dies, repeats, refuses or goes silent."""

import random
import signal
import sqlite3
from contextlib import closing

import pytest
from harness import eventually
from stand_ins import ADMIN, Room


def counted(daemon, name):
    """A prompt that leaves a line for each time that it runs."""
    return f"RUN echo {name} >>{daemon.root}/runs\nSAY answer {name}."


def runs(daemon):
    return (daemon.root / "runs").read_text().split()


def test_a_redelivery_runs_nothing_again_also_after_a_restart(gateway, daemon, chat):
    deliveries = [chat.say("/new"), chat.say(counted(daemon, "once"))]
    chat.shows("answer once")
    chat.redeliver(deliveries[1])
    gateway.settle()
    gateway.kill()
    gateway.launch()
    for delivery in deliveries:
        chat.redeliver(delivery)
    chat.reply_to("SAY later", "later")
    assert (runs(daemon), len(chat.texts("answer once"))) == (["once"], 1)
    assert [task["turn"] for task in daemon.tasks()] == [2]


def test_what_happens_while_the_gateway_is_dead_is_caught_up(gateway, daemon, chat):
    chat.say(f"RUN {daemon.gate()}\n{counted(daemon, 'before')}")
    eventually("the task", daemon.tasks)
    gateway.kill()
    daemon.open()
    eventually("its end", lambda: daemon.tasks()[0]["status"] == "success")
    if chat.redelivers:
        chat.say(counted(daemon, "meanwhile"))
    gateway.launch()
    gateway.settle()
    assert runs(daemon) == ["before", "meanwhile"][: 1 + chat.redelivers]
    assert all(len(chat.texts(f"answer {name}")) == 1 for name in runs(daemon))


def test_what_is_written_while_the_daemon_is_dead_runs_when_it_is_back(gateway, daemon, chat):
    chat.say(f"RUN {daemon.gate()}\n{counted(daemon, 'before')}")
    eventually("work", lambda: any("until" in str(it["activity"]) for it in daemon.tasks()))
    daemon.end(signal.SIGKILL)
    delivery = chat.say(counted(daemon, "meanwhile"))
    eventually("the acknowledgement", lambda: delivery.is_acknowledged)
    if chat.name != "wechat":
        chat.shows("Your message is kept")
    daemon.open()
    daemon.launch()
    chat.shows("answer meanwhile")
    gateway.settle()
    assert runs(daemon) == ["before", "meanwhile"]


@pytest.mark.needs("redelivers")
def test_a_message_that_cannot_be_stored_is_not_acknowledged(gateway, daemon, chat):
    (path,) = gateway.home.glob("**/chat.sqlite")
    with closing(sqlite3.connect(path, isolation_level=None)) as store:
        fail = "SELECT raise(ABORT, 'the disk is full')"
        store.execute(f"CREATE TRIGGER full BEFORE INSERT ON inbox BEGIN {fail}; END")
        delivery = chat.say(counted(daemon, "kept"))
        eventually("the failure", lambda: "the disk is full" in gateway.log.read_text())
        gateway.kill()
        assert not delivery.is_acknowledged
        store.execute("DROP TRIGGER full")
    gateway.log.write_text("")
    gateway.launch()
    chat.shows("answer kept")


def test_an_answer_that_was_sent_but_not_confirmed_is_sent_again(gateway, daemon, chat):
    chat.stall("answer once")
    chat.say(counted(daemon, "once"))
    chat.shows("answer once")
    gateway.kill()
    gateway.launch()
    gateway.settle()
    # Only Feishu is known to recognise a repeat.
    assert len(chat.texts("answer once")) == (1 if chat.name == "feishu" else 2)
    assert runs(daemon) == ["once"]


def test_kills_at_random_moments_lose_and_repeat_nothing(unlaunched, daemon, chat):
    """Each round kills one of the two when the store shows that a random step has been reached."""
    print("seed", seed := random.randrange(2**32))
    chance, names = random.Random(seed), []
    users = [str(3000 + number) for number in range(12)]
    unlaunched.config[chat.name]["users"] = users
    gateway = unlaunched.launch()
    steps = ["inbox", "inbox WHERE message IS NULL", "watches", "watches WHERE calls = 0"]
    for turn in range(4):
        writers = users[3 * turn : 3 * turn + 3]
        for user in writers:
            chat.say(counted(daemon, user), user=user)
        names += writers
        # WeCom forgets what it has pushed, so there the messages must be stored first.
        step = chance.choice(steps) if chat.redelivers else "inbox"
        wanted = len(names) - (chance.randrange(3) if chat.redelivers else 0)
        query = f"SELECT count(*) >= {wanted} FROM {step}"
        eventually(step, lambda query=query: gateway.stored(query))
        if turn % 2:
            daemon.end(signal.SIGKILL)
            daemon.launch()
        else:
            gateway.kill()
            gateway.launch()
    gateway.settle()
    assert sorted(runs(daemon)) == names
    assert len(daemon.tasks()) == len(names)
    assert all(chat.shows(f"answer {name}.").room == Room(name) for name in names)


def test_a_connection_that_breaks_or_goes_silent_is_rebuilt(unlaunched, chat):
    unlaunched.config[chat.name]["silence"] = "3s"
    unlaunched.launch()
    for fault in (chat.disconnect, chat.go_silent):
        eventually("a connection", lambda: chat.is_connected)
        fault()
        eventually("a new connection", lambda: chat.is_connected)
        chat.reply_to("/whoami", ADMIN)


def test_an_answer_outlasts_throttling_faults_and_a_refusal_of_its_markup(gateway, chat):
    for how in ("throttled", "broken", "rejected"):
        chat.refuse(how, "the answer")
    chat.say("SAY **the answer**")
    chat.shows("the answer")
    chat.refuse("rejected", "never", times=2)
    chat.reply_to("SAY never", "has refused a message")
    assert chat.sends_file("refused.txt").startswith(b"never")
    assert len(chat.texts("the answer")) == 1


@pytest.mark.only("feishu", "telegram", "slack")
def test_a_deleted_progress_message_is_not_edited_for_ever(gateway, daemon, chat):
    chat.say(f"RUN echo fir''st\nRUN {daemon.gate()}\nRUN echo second\nSAY over")
    chat.shown.remove(chat.shows("first"))
    daemon.open()
    gateway.settle()
    assert chat.texts("over")
    assert gateway.log.read_text().count("refuses") == 1


@pytest.mark.only("wechat")
def test_wechats_sends_are_kept_for_the_answer(gateway, daemon, chat):
    # One less than two allowances hold: a send that crosses the user's message counts against both.
    files = "for n in $(seq 7); do echo >$SUBAGENTD_ARTIFACTS/$n.txt; done"
    chat.say(f"RUN {files}\nRUN {daemon.gate()}")
    eventually("typing", lambda: chat.typing)
    assert not chat.shown
    daemon.open()
    eventually("half of the sends", lambda: len(chat.shown) == 5)
    assert "7.txt" in chat.shown[0].text
    chat.reply_to("/whoami", "an admin")
    chat.sends_file("7.txt")


@pytest.mark.only("wechat")
def test_an_answer_that_wechat_refuses_is_held_until_the_user_writes(gateway, chat):
    chat.refuse("spent", "at last")
    chat.say("SAY at last")
    eventually("the refusal", lambda: "held until" in gateway.log.read_text())
    gateway.kill()
    gateway.launch()
    assert not chat.shown
    chat.reply_to("/whoami", "at last")


@pytest.mark.only("wecom")
def test_an_evicted_wecom_connection_stays_down_and_says_why(gateway, chat):
    chat.evict()
    assert gateway.process.wait() == 78
    assert "another program has connected" in gateway.log.read_text()


@pytest.mark.only("feishu")
def test_a_stale_feishu_token_is_replaced(gateway, chat):
    chat.token = "t-second"
    chat.reply_to("/whoami", "an admin")


@pytest.mark.only("telegram")
def test_a_file_that_cannot_be_fetched_is_named_and_the_words_still_go(gateway, chat):
    chat.say("look at this", file=("core.dump", bytes(20_000_001)))
    chat.shows("Cannot fetch core.dump")
    assert "look at this" in chat.shows("heard:").text


@pytest.mark.only("wechat", "telegram")
def test_half_an_emoji_does_not_hold_up_the_platform(gateway, chat):
    chat.say("SAY cut \ud83d")
    chat.shows("cut")
    chat.reply_to("/whoami", "an admin")
