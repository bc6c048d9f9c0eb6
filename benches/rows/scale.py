"""Many finished tasks, and many live ones."""

import json
import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..lab import DEFAULT_DESCRIPTORS, Lab, fifo, limit_descriptors, medians, milliseconds, until
from ..supervisors import Subagentd, Supervisor, peers, survey
from ..table import Line, at_most, compare, promise
from .common import OURS, glance_time, live_job

FEW = 10
# sandbox-agent runs at most 64 at once.
BATCH = 50
FILTERS = (
    "status=running,waiting",
    "status=error",
    "status=success&agent=shell",
    "agent=claude",
    "conversation=none",
    "metadata.chat=7",
    "updated_after=2100-01-01T00:00:00Z",
)


def history(lab: Lab) -> Iterator[Line]:
    """Two daemons, with 10 and with 10,000 finished tasks. Those are made by copying a real
    finished task's directory under new ids. wrk takes turns at both, for a live task's status and
    for a first page of 10. Memory is measured after a restart, with no other daemon to share
    pages. A restart is timed from exec to the first list, and set against one `cat` of all the
    records, both from the page cache. Each peer really runs 300 tasks, and one client times it.
    """
    sizes, many = lab.sizes, f"{lab.sizes.history:,} finished tasks"
    with Subagentd(lab) as old:
        old.remember(sizes.history)
        memory = old.memory()
        records = b"\0".join(map(bytes, old.tasks.glob("*/session.json")))

        def restart() -> float:
            old.crash()
            elapsed = milliseconds(old.launch)
            old.settle()
            return elapsed

        xargs = ["xargs", "--null", "cat"]
        cat = partial(subprocess.run, xargs, input=records, stdout=subprocess.DEVNULL, check=True)
        ready, read = medians(sizes.rounds, restart, partial(milliseconds, cat))

        with Subagentd(lab) as young:
            young.remember(FEW)
            statuses = [(it, it.path(live_job(it))) for it in (young, old)]
            pages = [(it, f"/v1/tasks?limit={FEW}") for it in (young, old)]
            for name, routes in ("Status", statuses), (f"A list of {FEW}", pages):
                loads = [partial(it.http.load, path, sizes.load_seconds) for it, path in routes]
                base, rate = medians(sizes.rounds, *loads)
                verdict = compare(rate, "≥", 0.9, base, f"ours with {FEW}")
                yield Line(f"{name} with {many}, requests/s", {OURS: rate}, verdict)

    if lab.with_peers:
        name = f"Status with {sizes.peer_history:,} finished tasks, times slower than with {FEW}"
        yield Line(name, survey(lab, _slowdown, peers(lab)))
    yield Line(f"Memory with {many}, MiB", {OURS: memory}, at_most(memory, 40))
    verdict = compare(ready, "≤", 3, read, "`cat` of their records")
    yield Line(f"Ready after a restart with {many}, ms", {OURS: ready}, verdict)


def archive(lab: Lab) -> Iterator[Line]:
    """Two daemons, with 1,000 and with 100,000 finished tasks: copies of a real one, each with its
    own times and a `chat` in its metadata. One client takes turns at both, for the metrics and for
    lists with filters that match many tasks, few or none. Memory is measured after a restart and
    all those calls.
    """
    sizes = lab.sizes
    with Subagentd(lab) as large:
        large.remember(sizes.archive)
        with Subagentd(lab) as small:
            small.remember(sizes.archive // 100)
            lists = [f"/v1/tasks?{it}" for it in FILTERS]
            for name, paths in (
                ("Metrics", ["/metrics"]),
                ("The worst of the filtered lists", lists),
            ):
                pairs = [_times(path, small, large) for path in paths]
                base, figure = max(pairs, key=lambda pair: pair[1] / pair[0])
                verdict = compare(figure, "≤", 10, base, f"with {sizes.archive // 100:,}")
                yield Line(f"{name} with {sizes.archive:,} tasks, ms", {OURS: figure}, verdict)
        memory = large.memory()
    yield Line(f"Memory with {sizes.archive:,} tasks, MiB", {OURS: memory}, at_most(memory, 80))


def _times(path: str, *daemons: Subagentd) -> list[float]:
    calls = (partial(milliseconds, partial(it.http.read, path)) for it in daemons)
    return medians(daemons[0].lab.sizes.samples, *calls)


def _slowdown(peer: Supervisor) -> float:
    job, times = live_job(peer), []
    for count in FEW, peer.lab.sizes.peer_history - FEW:
        jobs = peer.prepare("echo hello", count)
        for batch in (jobs[first : first + BATCH] for first in range(0, count, BATCH)):
            for finished in batch:
                peer.start(finished)
            peer.wait(batch[-1])
        times.append(glance_time(peer, job))
    return times[1] / times[0]


def crowd(lab: Lab) -> Iterator[Line]:
    """A daemon that started with a soft limit of 1,024 descriptors runs 500 tasks, each with an
    SSE client and a long poll. All are then let end at once. A client is served if it learns that
    its task succeeded. Linux's default allows a user 128 inotify instances.
    """
    count = lab.sizes.crowd
    with Subagentd(lab) as ours, fifo(path := ours.root / "gate") as gate:
        # Only now, so that the daemon has not inherited it.
        limit_descriptors(DEFAULT_DESCRIPTORS + 2 * count)
        try:
            jobs = ours.run(f"echo up; read <{path}", count)
            for job in jobs:
                until("a task to run", partial(_has_printed, ours, ours.path(job)))
            streams = [ours.http.events(f"{ours.path(job)}/events") for job in jobs]
            polls = [ours.http.another() for _ in jobs]
            for job, poll in zip(jobs, polls, strict=True):
                poll.ask(f"{ours.path(job)}?wait=10m")
            latency, memory = glance_time(ours, jobs[0]), ours.memory()
            instances = sum(_inotify_instances(process.pid) for process in ours.processes()[0])
            os.write(gate, b"\n" * count)
            lasts = [[*it][-1] for it in streams] + [json.load(it.reply()) for it in polls]
            for poll in polls:
                poll.connection.close()
        finally:
            limit_descriptors(DEFAULT_DESCRIPTORS)
    served = sum(last.get("status") == "success" for last in lasts)
    yield Line(f"Clients served by {count} live tasks", {OURS: served}, promise(served, 2 * count))
    yield Line("Meanwhile, inotify instances", {OURS: instances}, at_most(instances, 128))
    yield Line("Meanwhile, a status, ms", {OURS: latency})
    yield Line("Meanwhile, memory with the tasks' shells, MiB", {OURS: memory})


def _has_printed(ours: Subagentd, path: str) -> bool:
    return bool(ours.http.call(path)["stdout_tail"])


def _inotify_instances(pid: int) -> int:
    return sum("inotify" in it.resolve().name for it in Path(f"/proc/{pid}/fd").iterdir())
