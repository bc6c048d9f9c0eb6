"""What is left after a task, and what is left of a task after a crash."""

import os
import time
from collections.abc import Iterator

from ..lab import Lab, fifo
from ..supervisors import Supervisor, survey
from ..table import Line, promise
from .common import OURS, SLEEP

ESCAPES = (
    "sleep 3000 &",
    "(trap '' TERM INT; exec sleep 3000) &",
    "setsid sleep 3000 &",
    "(setsid sleep 3000 &)",
    "(setsid env -i PATH=$PATH sleep 3000 &)",
)
# For a peer that reports first and signals afterwards.
LENIENCE = 0.5


def orphans(lab: Lab) -> Iterator[Line]:
    """A script starts five processes: a plain child, one that ignores SIGTERM, one in its own
    session, a double fork, and a double fork with a cleared environment. The script is stopped, or
    ends by itself. Those that live 0.5 s after the end is reported are counted.
    """

    def left(supervisor: Supervisor, stopped: bool) -> float:
        with fifo(path := supervisor.root / "gate") as gate:
            # Their output goes elsewhere: a peer might wait for ever on a pipe that they hold.
            (job,) = supervisor.run("\n".join(["{", *ESCAPES, "} &>/dev/null", f"read <{path}"]))
            supervisor.await_sleeping(len(ESCAPES))
            if stopped:
                supervisor.stop(job)
            else:
                os.write(gate, b"\n")
            supervisor.wait(job)
        time.sleep(LENIENCE)
        return len(supervisor.processes()[1])

    for name, counts in (
        ("a stop", survey(lab, lambda it: left(it, stopped=True))),
        ("a normal end", survey(lab, lambda it: left(it, stopped=False))),
    ):
        yield Line(
            f"Processes left after {name}, of {len(ESCAPES)}", counts, promise(counts[OURS], 0)
        )


def crash(lab: Lab) -> Iterator[Line]:
    """The daemon is SIGKILLed under a live task and started again on the same files. The task
    prints a line meanwhile. It is kept if the daemon shows it as live, has that line, and can stop
    it. Otherwise its process has either died or been abandoned, running with no supervisor.
    """

    def fate(supervisor: Supervisor) -> str:
        with fifo(path := supervisor.root / "gate") as gate:
            # Without SIGPIPE, so that a broken pipe costs the line and not the process.
            script = f"trap '' PIPE; (sleep 3000 &); read <{path}; echo meanwhile; {SLEEP}"
            (job,) = supervisor.run(script)
            supervisor.await_sleeping(1)
            supervisor.crash()
            os.write(gate, b"\n")
            supervisor.launch()
            time.sleep(LENIENCE)
        if not supervisor.is_live(job):
            return "abandoned" if len(supervisor.processes()[1]) == 2 else "died"
        supervisor.await_sleeping(2)
        supervisor.stop(job)
        supervisor.wait(job)
        if supervisor.processes()[1]:
            return "not stopped"
        return "kept" if b"".join(supervisor.output(job)) == b"meanwhile\n" else "output lost"

    fates = survey(lab, fate)
    yield Line("A live task after the daemon's crash", fates, promise(fates[OURS], "kept"))
