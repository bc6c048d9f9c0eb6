"""The gateway as a process, between stand-ins and a daemon that has a git project."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import tomlkit
from harness import PATIENCE, Daemon, eventually
from stand_ins import ADMIN, USER

PROGRAM = os.environ.get("SUBAGENTD_CHAT", Path(sys.executable).with_name("subagentd-chat"))
TOOLS = ("bash", "cat", "cp", "git", "seq", "sleep")
AGENTS = "".join(
    f"""
[agents.{name}]
protocol = "claude"
command = ["{sys.executable}", "-IS", "{Path(__file__).with_name("agent.py")}", "{name}"]
reports_cost = true
"""
    for name in ("scripted", "other")
)
CONFIG = f"""
default_agent = "scripted"
grace = "100ms"
{AGENTS}
[projects.app]
path = "{{root}}/project"
mode = "full"
check = {{{{ command = "! test -e broken", retries = 0 }}}}
[projects.notes]
path = "{{root}}/notes"
mode = "full"
[projects.spare]
path = "{{root}}/notes"
fallback = ["other"]
on_limit = "wait"
budget = {{{{ cost_usd = 0.4 }}}}
"""


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True)


def commit(directory, name, text):
    (directory / name).write_text(text)
    git(directory, "add", name)
    git(directory, "commit", "--quiet", "--message", f"Write {name}")


def make_repository(directory):
    directory.mkdir(exist_ok=True)
    git(directory, "init", "--quiet", "--initial-branch=main")
    commit(directory, "README", f"{directory.name}\n")


def daemon_with_projects(root):
    for name in ("project", "notes"):
        make_repository(root / name)
    return Daemon(root, CONFIG.format(root=root), tools=TOOLS)


class Gateway:
    """It finds the daemon by its home, and has nothing else of the daemon's environment."""

    def __init__(self, daemon, *chats):
        self.daemon, self.chats, self.process = daemon, chats, None
        self.home, self.log = daemon.root / "gateway", daemon.root / "gateway.log"
        self.path = self.home / ".config/subagentd/chat.toml"
        self.env = {"HOME": str(self.home), "SUBAGENTD_HOME": str(daemon.home)}
        self.config = {"project": "app", "language": "en", "progress": "200ms"}
        for chat in chats:
            self.config[chat.name] = {**chat.settings(), "admins": [ADMIN], "users": [USER]}
        self.was_killed = False
        self.log.touch()

    def write_config(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(tomlkit.dumps(self.config))

    def command(self):
        self.write_config()
        return [PROGRAM]

    def launch(self):
        def is_up():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count(": connected") >= earlier + len(self.chats)

        earlier = self.log.read_text().count(": connected")
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command(), env=self.env, stderr=log, cwd="/")
        eventually("the gateway to connect", is_up)
        return self

    def run(self, *arguments, typed=""):
        command = [PROGRAM, *arguments]
        return subprocess.run(
            command, env=self.env, input=typed, capture_output=True, text=True, timeout=PATIENCE
        )

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.was_killed = True

    def stored(self, query):
        (path,) = self.home.glob(".local/state/subagentd-chat/*.sqlite")
        with closing(sqlite3.connect(path)) as store:
            return store.execute(query).fetchone()[0]

    def sent_all(self):
        eventually("the outbox to empty", lambda: not self.stored("SELECT count(*) FROM outbox"))

    def settle(self):
        """Waits until all is delivered, handled, finished and sent."""
        left = """SELECT (SELECT count(*) FROM inbox WHERE message IS NOT NULL)
            + (SELECT count(*) FROM watches WHERE calls > 0) + (SELECT count(*) FROM outbox)"""
        deliveries = [it for chat in self.chats for it in chat.deliveries]
        eventually("acknowledgements", lambda: all(it.is_acknowledged for it in deliveries))
        eventually("the gateway to have nothing left to do", lambda: not self.stored(left))

    def close(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(PATIENCE) == 0
        print(log := self.log.read_text(), *(it for c in self.chats for it in c.shown), sep="\n")
        assert "Traceback" not in log
        assert "Warning" not in log
        for chat in self.chats:
            assert not chat.violations, chat.violations
            # It cannot know how fast it was before a restart.
            assert self.was_killed or not chat.hurried, chat.hurried
