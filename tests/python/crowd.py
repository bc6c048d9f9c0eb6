"""The load of the benchmark's row `chat`: `crowd.py DIRECTORY CHATS SECONDS_BETWEEN_MESSAGES`."""

import fcntl
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import rig
import stand_ins
from harness import Daemon, eventually

from subagentd import Client

CONFIG = """
max_running = 1000
[projects.app]
path = "{root}/project"
agent = "shell"
"""


def arrivals(daemon, count):
    """When each chat's task first showed, by the number in its script."""
    seen = {}
    with Client(daemon.url, daemon.token, retry_for=0) as client:
        for task in client.watch():
            seen.setdefault(re.search(r"\d+", task.title)[0], time.time())
            if len(seen) == count:
                return seen
    return seen


def answers(chat, user):
    # Progress shows the output too.
    return sum("Done" in text for text in chat.texts(f"answer {user}"))


def measure(stack, root, count, gap):
    rig.make_repository(root / "project")
    # Left last, since only the daemon's end frees a listener whose tasks never came.
    threads = stack.enter_context(ThreadPoolExecutor())
    daemon = stack.enter_context(
        Daemon(root, CONFIG.format(root=root), tools=[*rig.TOOLS, "flock"])
    )
    arrived = threads.submit(arrivals, daemon, count)
    chats = [stack.enter_context(closing(kind())) for kind in stand_ins.ALL]
    users = {str(3000 + number): chats[number % len(chats)] for number in range(count)}
    gateway = stack.enter_context(closing(rig.Gateway(daemon, *chats)))
    del gateway.config["progress"]
    for chat in chats:
        gateway.config[chat.name]["users"] = list(users)
    gateway.launch()

    with (root / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        began, wrote = time.time(), {}
        for number, (user, chat) in enumerate(users.items()):
            time.sleep(max(began + number * gap - time.time(), 0))
            script = f"n={user}; flock --shared {gate.name} sleep 0 && echo answer $n"
            wrote[user] = chat.say(script, user=user).said.time
        seen = arrived.result(timeout=120)
        eventually("all to run", lambda: {it["status"] for it in daemon.tasks()} == {"running"})
    # Not the last edits of progress, for which Slack's rate takes minutes.
    left = """SELECT (SELECT count(*) FROM watches WHERE calls > 0)
        + (SELECT count(*) FROM outbox WHERE rank = 0)"""
    eventually("the answers", lambda: not gateway.stored(left))
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return {
        "milliseconds": [(seen[user] - wrote[user]) * 1000 for user in users],
        "mib": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024,
        "answered": sum(answers(chat, user) == 1 for user, chat in users.items()),
    }


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    with ExitStack() as resources:
        figures = measure(resources, directory, int(sys.argv[2]), float(sys.argv[3]))
    (directory / "figures.json").write_text(json.dumps(figures))
