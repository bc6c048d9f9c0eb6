"""What the sandbox adds to a task."""

import time
from collections.abc import Iterator

from ..lab import Lab, medians
from ..supervisors import Subagentd
from ..table import Line, at_most
from .common import OURS, SLEEP


def sandbox(lab: Lab) -> Iterator[Line]:
    """Mode auto less mode full, for a bash script. The start is from the call to the clock reading
    that is the script's first command, and the modes take turns. Memory is the PSS of all our
    processes, bubblewrap's included, with 50 sleeping tasks.
    """

    def start(ours: Subagentd, mode: str) -> float:
        ours.options["mode"] = mode
        began = time.time()
        task = ours.post("echo $EPOCHREALTIME", "?wait=60")
        return (float(task["final"]) - began) * 1000

    def memory(mode: str) -> float:
        with Subagentd(lab) as ours:
            start(ours, mode)
            before = ours.memory()
            ours.run(SLEEP, lab.sizes.idle_tasks)
            ours.await_sleeping(lab.sizes.idle_tasks)
            return (ours.memory() - before) / lab.sizes.idle_tasks

    with Subagentd(lab) as ours:
        confined, plain = medians(
            lab.sizes.samples, lambda: start(ours, "auto"), lambda: start(ours, "full")
        )
    added = confined - plain
    yield Line("The sandbox adds to a start, ms", {OURS: added}, at_most(added, 25))
    added = memory("auto") - memory("full")
    yield Line("The sandbox adds to a live task, MiB", {OURS: added}, at_most(added, 1.5))
