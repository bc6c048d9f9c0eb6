"""How long a caller waits: for a start, for a line, and for a stop."""

import os
import random
import re
import select
import statistics
import time
from collections.abc import Callable, Iterator

from ..lab import PATIENCE, BenchError, Lab, fifo
from ..supervisors import Job, Supervisor, survey
from ..table import Line, compare
from .common import OURS, RIVAL, SLEEP

# Long enough for the supervisor to have gone idle, as it would be in use.
PAUSE = 0.02
# pueue notices an end on a tick of this length. A fixed pause would always meet it at one phase.
TICK = 0.3


def start(lab: Lab) -> Iterator[Line]:
    """From the call that starts a bash script to the clock reading that is its first command.
    The median of jobs run one after another. supervisord's programs are registered beforehand.
    """

    def sample(supervisor: Supervisor, job: Job, stamps: int) -> float:
        began = time.time()
        supervisor.start(job)
        elapsed = _read_stamp(stamps) - began
        supervisor.wait(job)
        return elapsed

    yield _each_job(lab, "Start → the task's first instruction, ms", "", sample, 3)


def stop(lab: Lab) -> Iterator[Line]:
    """From the call that stops a sleeping script to the first status that says it has ended. The
    median of jobs run one after another. Status is polled every 0.2 ms once the call returns,
    which ours, sandbox-agent's and pm2's do only after the end.
    """

    def sample(supervisor: Supervisor, job: Job, stamps: int) -> float:
        supervisor.start(job)
        _read_stamp(stamps)
        time.sleep(PAUSE + random.uniform(0, TICK))
        began = time.perf_counter()
        supervisor.stop(job)
        supervisor.wait(job, pause=0.0002)
        return time.perf_counter() - began

    yield _each_job(lab, "Stop → reported, ms", SLEEP, sample, 0.5)


def line(lab: Lab) -> Iterator[Line]:
    """A script prints the time every 20 ms, and a subscriber takes each from its own clock; the
    median. The streams are SSE for us and sandbox-agent, `pueue follow`, supervisord's /logtail
    and pm2's bus.
    """

    def measure(supervisor: Supervisor) -> float:
        with fifo(path := supervisor.root / "silent"):
            (job,) = supervisor.run(
                f"while :; do echo $EPOCHREALTIME; read -t {PAUSE} <{path}; done"
            )
            delays: list[float] = []
            subscribed = None
            for piece in supervisor.follow(job):
                now = time.time()
                # Lines from before the subscription are a backlog, not a delay.
                subscribed = subscribed or now
                stamps = map(float, re.findall(rb"\d{10}\.\d{6}", piece))
                delays += [now - stamp for stamp in stamps if stamp > subscribed]
                if len(delays) >= 3 * lab.sizes.samples:
                    return statistics.median(delays) * 1000
        raise BenchError("the stream ended")

    yield _against_rival("A line written → a client has it, ms", survey(lab, measure), 2)


def _each_job(
    lab: Lab, name: str, rest: str, sample: Callable[[Supervisor, Job, int], float], factor: float
) -> Line:
    def measure(supervisor: Supervisor) -> float:
        with fifo(path := supervisor.root / "stamps") as stamps:
            seconds = []
            for job in supervisor.prepare(
                f"echo $EPOCHREALTIME >{path}\n{rest}", lab.sizes.samples
            ):
                time.sleep(PAUSE)
                seconds.append(sample(supervisor, job, stamps))
            return statistics.median(seconds) * 1000

    return _against_rival(name, survey(lab, measure), factor)


def _against_rival(name: str, times: dict[str, float], factor: float) -> Line:
    return Line(name, times, compare(times[OURS], "≤", factor, times.get(RIVAL), RIVAL))


def _read_stamp(stamps: int) -> float:
    if not select.select([stamps], [], [], PATIENCE)[0]:
        raise BenchError("the script did not start")
    return float(os.read(stamps, 64))
