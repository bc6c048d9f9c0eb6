"""The chat gateway under many chats at once."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from ..lab import REPOSITORY, SMALL, TOOLS, BenchError, Lab
from ..table import Line, at_most, promise
from .common import OURS

CHATS = 200
#: Messages a second.
PACE = 10


def chat(lab: Lab) -> Iterator[Line]:
    """One gateway, with 40 chats on each of the five platforms' stand-ins. Each chat starts a
    script in a worktree of its own, and all 200 stay live until the last has started. The time is
    from a stand-in having the message until the daemon's stream shows the task. The chats write
    10 a second, and in a second run all in one instant. Memory is the gateway's peak resident size.
    """
    count = 10 if lab.sizes is SMALL else CHATS
    paced, burst = _run(lab, count, 1 / PACE), _run(lab, count, 0)
    median = statistics.median(paced["milliseconds"])
    slow = statistics.quantiles(paced["milliseconds"], n=20)[-1]
    peak, answered = max(paced["mib"], burst["mib"]), min(paced["answered"], burst["answered"])
    at_once = statistics.median(burst["milliseconds"])
    yield Line(f"Message → accepted task, {count} chats, ms", {OURS: median}, at_most(median, 100))
    yield Line("Its 95th percentile, ms", {OURS: slow})
    yield Line("Its median when all write in one instant, ms", {OURS: at_once})
    yield Line("The gateway's peak meanwhile, MiB", {OURS: peak}, at_most(peak, 150))
    yield Line("Chats that got one answer", {OURS: answered}, promise(answered, count))


def _run(lab: Lab, count: int, gap: float) -> Any:
    script, root = REPOSITORY / "tests/python/crowd.py", lab.directory()
    env = {"PATH": "/usr/bin:/bin", "SUBAGENTD_BINARY": str(lab.binary)}
    command = [str(it) for it in (TOOLS / "py/bin/python", script, root, count, gap)]
    done = subprocess.run(command, env=env, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(done.stderr[-2000:])
    return json.loads((root / "figures.json").read_text())
