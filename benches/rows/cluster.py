"""Several nodes around one NATS server."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil

from ..lab import TOOLS, BenchError, Lab, end_descendants, medians, milliseconds, until
from ..supervisors import Subagentd
from ..table import TIMES, Line, Verdict, compare
from ..wire import free_port
from .common import OURS, SLEEP

FEW_NODES = 3
EIGHT = 8


@contextmanager
def _cluster(lab: Lab, count: int, slots: int = 1000) -> Iterator[list[Subagentd]]:
    root, port = lab.directory(), free_port()
    command = [str(TOOLS / "nats/bin/nats-server"), "-js", "-sd", ".", "-p", str(port)]
    with ExitStack() as running:
        running.callback(end_descendants, root)
        subprocess.Popen(command, cwd=root, env={}, stderr=subprocess.DEVNULL)
        nodes = [Subagentd(lab, slots=slots) for _ in range(count)]
        for number, node in enumerate(nodes):
            with (node.root / "config.toml").open("a") as config:
                config.write(f"[cluster]\nurl = '127.0.0.1:{port}'\nnode = 'n{number}'\n")
            running.enter_context(node)
        for node in nodes:
            until("all nodes to be online", partial(_sees, node, count), pause=0.05)
        yield nodes


def _sees(node: Subagentd, count: int) -> bool:
    reply = node.http.call("/v1/nodes")
    return not reply["problem"] and sum(it["online"] for it in reply["nodes"]) == count


def _start(node: Subagentd, script: str, /, **options: str) -> str:
    body = {"agent": "shell", "prompt": script, **options}
    return f"/v1/tasks/{node.http.call('/v1/tasks', body)['task_id']}"


def _timed(action: Callable[[], object]) -> Callable[[], float]:
    return partial(milliseconds, action)


def _start_elsewhere(node: Subagentd) -> float:
    began = time.perf_counter()
    path = _start(node, "true", node="n1")
    elapsed = time.perf_counter() - began
    node.http.call(f"{path}?wait=60")
    return elapsed * 1000


def _cpu_seconds(nodes: list[Subagentd]) -> float:
    return sum(sum(psutil.Process(node.daemon.pid).cpu_times()[:2]) for node in nodes)


def nodes(lab: Lab) -> Iterator[Line]:
    """Two clusters, of 3 and of 30 nodes, each around one NATS server on loopback. One client takes
    turns at both, always calling the first node about tasks of the second. All nodes share the
    cores, so the work that each does to hear of a change is in the figures; on machines of their
    own it would not be. That work is measured as the CPU time of the nodes that only listen.
    """
    sizes = lab.sizes
    with _cluster(lab, FEW_NODES) as few, _cluster(lab, sizes.many_nodes) as many:
        paths = [_start(it[0], f"echo up; {SLEEP}", node="n1") for it in (few, many)]
        for it in few, many:
            it[1].await_sleeping(1)
        statuses = (few[1], paths[0]), (few[0], paths[0]), (many[0], paths[1])
        calls = (_timed(partial(node.http.call, path)) for node, path in statuses)
        local, forwarded, among_many = medians(10 * sizes.samples, *calls)
        limit = 3 * local + 1
        verdict = Verdict(f"≤ 3{TIMES} a local one + 1", forwarded <= limit, forwarded / local)
        yield Line("Status on the task's own node, ms", {OURS: local})
        yield Line("Status through another node, ms", {OURS: forwarded}, verdict)

        starts = medians(sizes.samples, *(partial(_start_elsewhere, it[0]) for it in (few, many)))
        pages = (_timed(partial(it[0].http.call, "/v1/tasks?limit=10")) for it in (few, many))
        for name, (base, figure) in (
            ("That status", (forwarded, among_many)),
            ("A list of 10", medians(10 * sizes.samples, *pages)),
            ("A start on another node", starts),
        ):
            verdict = compare(figure, "≤", 1.2, base, f"with {FEW_NODES}")
            yield Line(f"{name} with {len(many)} nodes, ms", {OURS: figure}, verdict)

        listeners, count = many[2:], 10 * sizes.samples
        before, began = _cpu_seconds(listeners), time.monotonic()
        time.sleep(sizes.settle_seconds)
        idle = (_cpu_seconds(listeners) - before) / (time.monotonic() - began)
        before, began, memory = _cpu_seconds(listeners), time.monotonic(), listeners[0].memory()
        for _ in range(count):
            _start_elsewhere(many[0])
        busy = _cpu_seconds(listeners) - before - idle * (time.monotonic() - began)
        grown = (listeners[0].memory() - memory) * 1024 / count
        yield Line("An idle one of them, % of a core", {OURS: 100 * idle / len(listeners)})
        each = 1000 * busy / count / len(listeners)
        yield Line("Hearing of one task of another's, ms of a core", {OURS: each})
        yield Line("Keeping it, KiB", {OURS: grown})


def spread(lab: Lab) -> Iterator[Line]:
    """Each node has one slot. 32 scripts that sleep for 1 s are all started on the first node, with
    no `node`, and timed until the last has succeeded: on one node, and on eight.
    """

    def finish(count: int) -> float:
        with _cluster(lab, count, slots=1) as (first, *_):
            began, script = time.perf_counter(), f"sleep {lab.sizes.slot_seconds}"
            paths = [_start(first, script) for _ in range(4 * EIGHT)]
            if any(first.http.call(f"{it}?wait=120")["status"] != "success" for it in paths):
                raise BenchError("a task has not succeeded")
            return time.perf_counter() - began

    speed = finish(1) / finish(EIGHT)
    verdict = Verdict(f"≥ {EIGHT - 1}", speed >= EIGHT - 1)
    yield Line("Eight nodes against one, times as fast", {OURS: speed}, verdict)
