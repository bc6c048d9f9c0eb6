"""What a supervisor costs while nothing happens."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..lab import Lab
from ..supervisors import Subagentd, Supervisor, survey
from ..table import Line, at_most
from .common import OURS, SLEEP, columns


def memory(lab: Lab) -> Iterator[Line]:
    """The PSS of all the supervisor's processes, fresh and then with 50 sleeping tasks, whose own
    processes are left out. Wake-ups are the context switches of all its threads over 3 s of
    silence; ours are counted once the threads that started the tasks have left. supervisord
    and pm2 share their interpreter's pages with the harness, which favours them.
    """
    sizes = lab.sizes

    def measure(supervisor: Supervisor) -> list[float]:
        idle = supervisor.memory()
        supervisor.run(SLEEP, sizes.idle_tasks)
        supervisor.await_sleeping(sizes.idle_tasks)
        time.sleep(sizes.settle_seconds if isinstance(supervisor, Subagentd) else 0.2)
        before = _switches(supervisor)
        time.sleep(sizes.silence_seconds)
        woken = sum(count - before.get(it, 0) for it, count in _switches(supervisor).items())
        return [
            idle,
            (supervisor.memory() - idle) / sizes.idle_tasks,
            woken / sizes.silence_seconds,
        ]

    idle, each, wake_ups = columns(survey(lab, measure))
    yield Line("Memory when idle, MiB", idle, at_most(idle[OURS], 14))
    yield Line(f"Memory per live task, of {sizes.idle_tasks}, MiB", each, at_most(each[OURS], 1))
    name = f"Wake-ups a second with {sizes.idle_tasks} silent tasks"
    yield Line(name, wake_ups, at_most(wake_ups[OURS], 0))


def _switches(supervisor: Supervisor) -> dict[Path, int]:
    counts = {}
    for process in supervisor.processes()[0]:
        for thread in Path(f"/proc/{process.pid}/task").glob("*/status"):
            with suppress(OSError):
                counts[thread] = sum(map(int, re.findall(r"switches:\s*(\d+)", thread.read_text())))
    return counts
