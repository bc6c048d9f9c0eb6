"""The example bot as a process, between the real daemon and a stand-in for each platform."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest
import requests
from harness import PATIENCE, REPOSITORY, Daemon, eventually, free_port
from stand_ins import OWNER, STRANGER, Feishu, Telegram

CONVERSATION = "/v1/conversations/{}:42"
ASKER = f"""
[agents.asker]
protocol = "claude"
command = ["{sys.executable}", "{REPOSITORY}/tests/python/asker.py"]
"""
only_feishu = pytest.mark.parametrize("chat", [Feishu], indirect=True)


class Bot:
    """Runs with a token as narrow as the manual advises."""

    def __init__(self, daemon, chat):
        self.daemon, self.chat, self.process = daemon, chat, None
        limits = ["--root", daemon.project, "--webhook", chat.bot_url]
        self.token = daemon.cli("token", "create", "bot", *limits)

    def launch(self, agent="shell", mode="full"):
        options = {
            "allow": OWNER,
            "cwd": self.daemon.project,
            "agent": agent,
            "mode": mode,
            "port": self.chat.bot_url.rpartition(":")[2],
            "progress": "50ms",
            "api": self.chat.url,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        env = {"SUBAGENTD_URL": self.daemon.url, "SUBAGENTD_TOKEN": self.token, **self.chat.env}
        log = self.daemon.root / "bot.log"
        with log.open("w") as stderr:
            command = [sys.executable, "-m", "chatbot", self.chat.name, *flags]
            self.process = subprocess.Popen(
                command, cwd=REPOSITORY / "examples", env=env, stderr=stderr
            )
        eventually("the bot to listen", log.read_text)

    def close(self):
        self.process.kill()
        self.process.wait()
        log = (self.daemon.root / "bot.log").read_text()
        assert "Traceback" not in log, log

    def task(self):
        return self.daemon.call(CONVERSATION.format(self.chat.name))

    def events(self, kind):
        events = self.daemon.call(f"/v1/tasks/{self.task()['task_id']}/events")["events"]
        return [event for event in events if event["type"] == kind]


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path, ASKER) as daemon:
        yield daemon


@pytest.fixture(params=[Telegram, Feishu])
def chat(request):
    with closing(request.param(f"http://127.0.0.1:{free_port()}")) as chat:
        yield chat


@pytest.fixture
def bot(daemon, chat):
    with closing(Bot(daemon, chat)) as bot:
        yield bot


def test_one_message_shows_progress_and_the_answer_is_another(bot, daemon, chat):
    bot.launch()
    chat.say(f"echo first; {daemon.gate('a')}; echo '<b>*second*</b>'; {daemon.gate('b')}")
    progress = chat.shows("first")
    daemon.open("a")
    assert chat.shows("second") is progress
    daemon.open("b")
    assert chat.shows("Done.") is progress
    assert chat.texts() == ["Done.", "first\n<b>*second*</b>\n"]


def test_follow_ups_reach_the_same_task_until_new(bot, daemon, chat):
    bot.launch()
    chat.say(f"{daemon.gate()}; echo one")
    chat.say("echo two")
    chat.shows("Continued below.")
    daemon.open()
    chat.shows("Done.")
    assert chat.texts()[1:] == ["Done.", "one\n", "two\n"]
    chat.say("echo three")
    eventually("the third turn", lambda: chat.texts()[4:] == ["Done.", "three\n"])
    first = bot.task()
    assert first["turn"] == 3

    chat.say("/new")
    chat.shows("afresh")
    chat.say("echo four")
    chat.say("echo five", chat="43")
    assert (chat.shows("four").chat, chat.shows("five").chat) == ("42", "43")
    assert len(daemon.call("/v1/tasks")["tasks"]) == 3


def test_status_and_stop(bot, daemon, chat):
    bot.launch()
    chat.say("/status")
    chat.shows("Nothing has been started")
    chat.say("/help")
    chat.shows("/stop stops it")
    chat.say(f"echo busy; {daemon.gate()}")
    progress = chat.shows("busy")
    chat.say("/status", in_group=True)
    eventually("the status", lambda: sum("busy" in text for text in chat.texts()) == 2)
    chat.say("/stop")
    eventually("the stop to show", lambda: progress.text == "Stopped.")
    assert bot.task()["reason"] == "requested"


def test_buttons_answer_an_approval_once_also_after_a_restart(bot, daemon, chat):
    bot.launch(mode="ask")
    chat.say("echo made >file")
    asked = chat.asks()
    assert "echo made >file" in asked.text
    allow, deny = asked.buttons["Allow"], asked.buttons["Deny"]
    # Once the daemon has seen the reply to its webhook, it will not send it again.
    outbox = daemon.home / "outbox"
    # A file with a suffix is a draft, which is about to be renamed.
    eventually(
        "delivery", lambda: any(f.read_text() != "0" for f in outbox.iterdir() if not f.suffix)
    )
    bot.close()
    bot.launch(mode="ask")
    assert "may not" in chat.press(asked, allow, user=STRANGER)
    assert chat.press(asked, allow) == "Allow"
    assert "no longer open" in chat.press(asked, deny)
    assert (asked.text.endswith("Answered: Allow"), asked.buttons) == (True, {})
    chat.shows("Done.")
    assert (daemon.project / "file").read_text() == "made\n"
    assert [it["actor"] for it in bot.events("answer")] == [f"{chat.name}:{OWNER}"]


def test_a_denial_runs_nothing(bot, daemon, chat):
    bot.launch(mode="ask")
    chat.say("echo made >file")
    chat.press(chat.asks(), chat.asks().buttons["Deny"])
    chat.shows("Failed: ")
    assert not (daemon.project / "file").exists()


def test_a_question_takes_a_button_or_text(bot, chat):
    bot.launch(agent="asker")
    chat.say("paint it")
    assert list(chat.asks().buttons) == ["Red", "Blue"]
    chat.press(chat.asks(), chat.asks().buttons["Blue"])
    chat.shows("Blue it is")
    chat.say("and the door")
    chat.asks()
    chat.say("Green")
    chat.shows("Green it is")


def test_a_stranger_gets_nothing(bot, daemon, chat):
    bot.launch()
    chat.say("echo hello", user=STRANGER)
    chat.say("/help")
    chat.shows("/status")
    assert (len(chat.posted), daemon.call("/v1/tasks")["tasks"]) == (1, [])
    assert requests.post(f"{chat.bot_url}/hook", "{}", timeout=PATIENCE).status_code == 401


def test_a_restart_loses_no_answer_and_a_redelivery_runs_nothing_twice(bot, daemon, chat):
    bot.launch()
    script = f"{daemon.gate()}; echo ran >>runs; echo finished"
    message = chat.say(script)
    eventually("the task", lambda: daemon.call("/v1/tasks")["tasks"])
    bot.close()
    daemon.open()
    eventually("the end", lambda: bot.task()["status"] == "success")
    bot.launch()
    chat.shows("Done.")
    chat.say(script, message=message)
    eventually("the chat to be as it was", lambda: chat.texts() == ["Done.", "finished\n"])
    assert (daemon.project / "runs").read_text() == "ran\n"


def test_long_answers_are_split_and_throttling_repeats_no_piece(bot, daemon, chat):
    bot.launch()
    chat.throttle = "1000 世界"
    chat.say("seq -f '%g 世界😀' 1000")
    chat.shows("Done.")
    assert chat.throttle is None
    assert "".join(chat.texts()[1:]) == "".join(f"{n} 世界😀\n" for n in range(1, 1001))
    chat.say("seq 10000")
    assert bot.task()["task_id"] in chat.shows("too long for a chat").text


def test_faults_on_either_side_are_told_or_outlasted(bot, daemon, chat):
    bot.launch()
    chat.throttle = "Received"
    chat.say(f"echo up; {daemon.gate()}; echo answer")
    chat.posted.remove(chat.shows("up"))
    daemon.end(signal.SIGKILL)
    chat.say("/status")
    chat.shows("cannot be reached")
    daemon.launch()
    daemon.open()
    chat.shows("answer")


def test_a_refusal_is_shown(bot, chat):
    bot.launch(agent="nobody")
    chat.say("hello")
    chat.shows("nobody")


@only_feishu
def test_feishu_can_check_the_address_and_unsigned_events_are_refused(bot, daemon, chat):
    bot.launch()
    check = {"type": "url_verification", "challenge": "abc"}
    assert chat.deliver(check, signed=False).json() == {"challenge": "abc"}
    assert chat.deliver(check, key="another").status_code == 401
    assert chat.push("im.message.receive_v1", {}, signed=False).status_code == 401


@only_feishu
def test_a_stale_feishu_token_is_replaced(bot, chat):
    bot.launch()
    chat.say("/help")
    chat.token = "t-second"
    chat.say("echo hello")
    chat.shows("Done.")


@only_feishu
def test_a_message_outlasts_a_failure_after_its_acknowledgement(bot, chat):
    bot.launch()
    chat.throttle = "Received"
    chat.may_refuse.clear()
    chat.say("echo hello")
    chat.may_refuse.set()
    chat.shows("hello")


def test_a_command_that_comes_again_after_a_restart_spares_newer_work(bot, daemon, chat):
    bot.launch()
    commands = {text: chat.say(text) for text in ("/stop", "/new")}
    chat.say(f"echo busy; {daemon.gate()}")
    chat.shows("busy")
    bot.close()
    bot.launch()
    for text, message in commands.items():
        chat.say(text, message=message)
    assert bot.task()["status"] == "running"
