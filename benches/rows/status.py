"""How fast a poller is served."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from ..lab import Lab, medians
from ..supervisors import SandboxAgent, Subagentd
from ..table import Line, compare
from .common import OURS, RIVAL, live_job


def status(lab: Lab) -> Iterator[Line]:
    """A live task has printed 10 KB. wrk asks for its status on 32 connections, from the same
    cores; the median of rounds that take turns. Ours has the tail and checks a token;
    sandbox-agent does neither, and its tail is another call. wrk cannot drive the other peers,
    which the row `tail` times from one client.
    """
    with ExitStack() as running:
        ours = running.enter_context(Subagentd(lab))
        loads = [partial(ours.http.load, ours.path(live_job(ours)))]
        if lab.with_peers:
            rival = running.enter_context(SandboxAgent(lab))
            job = live_job(rival)
            loads += [
                partial(rival.http.load, it) for it in (rival.path(job), rival.tail_path(job))
            ]
        rates = medians(lab.sizes.rounds, *(partial(it, lab.sizes.load_seconds) for it in loads))

    bare = dict(zip((OURS, RIVAL), rates, strict=False))
    verdict = compare(bare[OURS], "≥", 1.25, bare.get(RIVAL), RIVAL)
    yield Line("Status of a live task, ours with its tail, requests/s", bare, verdict)
    if lab.with_peers:
        yield Line("Reading the end of its output, requests/s", {OURS: rates[0], RIVAL: rates[2]})
