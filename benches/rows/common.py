"""Scripts and steps that several rows share."""

import statistics
from collections.abc import Mapping, Sequence

from ..lab import milliseconds
from ..supervisors import Job, SandboxAgent, Subagentd, Supervisor

OURS, RIVAL = Subagentd.name, SandboxAgent.name
SLEEP = "exec sleep 3000"
LINE = "0123456789" * 9 + "012345678"


def printing(count: int) -> str:
    """A script that prints this many bytes, in lines of 100."""
    return f"yes {LINE} | head -c {count}"


def live_job(supervisor: Supervisor, printed: int = 10_000) -> Job:
    """A job that has printed and now sleeps."""
    sleeping = len(supervisor.processes()[1])
    (job,) = supervisor.run(f"{printing(printed)}\n{SLEEP}")
    supervisor.await_sleeping(sleeping + 1)
    return job


def glance_time(supervisor: Supervisor, job: Job) -> float:
    samples = range(supervisor.lab.sizes.samples)
    return statistics.median(milliseconds(lambda: supervisor.glance(job)) for _ in samples)


def columns(results: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    """From each supervisor's figures to each figure's supervisors."""
    width = max(map(len, results.values()))
    return [{name: it[n] for name, it in results.items() if n < len(it)} for n in range(width)]
