"""What a flood of output costs, while it lasts and afterwards."""

import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..lab import Lab, medians, until
from ..supervisors import Job, Subagentd, Supervisor, survey
from ..table import Line, at_most, compare, promise, show
from .common import LINE, OURS, RIVAL, columns, glance_time, live_job, printing


def tail(lab: Lab) -> Iterator[Line]:
    """Two live tasks, of which one has printed 10 KB and the other 500 MB. One client asks for the
    end of each one's output, in turns; the median. pm2 has no such call, and gives its status.
    """

    def measure(supervisor: Supervisor) -> list[float]:
        jobs = live_job(supervisor), live_job(supervisor, lab.sizes.output_bytes)
        return medians(lab.sizes.rounds, *(partial(glance_time, supervisor, it) for it in jobs))

    little, much = columns(survey(lab, measure))
    yield Line("Status after 10 KB of output, ms", little)
    verdict = compare(much[OURS], "≤", 1.2, little[OURS], "ours after 10 KB")
    yield Line(f"Status after {_amount(lab)} of output, ms", much, verdict)


def capture(lab: Lab) -> Iterator[Line]:
    """A script prints 500 MB in lines of 100 bytes, timed from the start call to the first status
    that says it has ended, polled every 10 ms; the median of rounds. What the last round kept is
    compared with what was printed, by length and CRC. pueue lets the script write to a file itself.
    The keeper's figure is its peak resident size, shared pages included, as of the last poll.
    """
    count, peaks = lab.sizes.output_bytes, [0.0]
    lines = count // 100
    printed = _digest(
        f"{LINE}\n".encode() * min(10_000, lines - n) for n in range(0, lines, 10_000)
    )

    def is_live(supervisor: Supervisor, job: Job) -> bool:
        if not isinstance(supervisor, Subagentd):
            return supervisor.is_live(job)
        task = supervisor.http.call(supervisor.path(job))
        with suppress(OSError):
            status = Path(f"/proc/{task['keeper_pid']}/status").read_text()
            peaks.extend(int(size) / 1024 for size in re.findall(r"VmHWM:\s*(\d+)", status))
        return task["finished_at"] is None

    def measure(supervisor: Supervisor) -> tuple[float, str]:
        jobs = supervisor.prepare(printing(count), lab.sizes.rounds)
        unstarted = iter(jobs)

        def rate() -> float:
            job, began = next(unstarted), time.perf_counter()
            supervisor.start(job)
            until("the flood to end", lambda: not is_live(supervisor, job), pause=0.01)
            return count / 1e6 / (time.perf_counter() - began)

        (median,), kept = medians(len(jobs), rate), _digest(supervisor.output(jobs[-1]))
        return median, "all" if kept == printed else f"{show(kept[0] / 1e6)} MB"

    results = survey(lab, measure)
    rates = {name: rate for name, (rate, _) in results.items()}
    kept = {name: kept for name, (_, kept) in results.items()}
    verdict = compare(rates[OURS], "≥", 1, rates.get(RIVAL), RIVAL)
    yield Line(f"Capturing {_amount(lab)}, MB/s", rates, verdict)
    yield Line("Of that, kept", kept, promise(kept[OURS], "all"))
    if peak := max(peaks):
        yield Line("The keeper's peak meanwhile, MiB", {OURS: peak}, at_most(peak, 16))


def _amount(lab: Lab) -> str:
    return f"{lab.sizes.output_bytes / 1e6:g} MB"


def _digest(pieces: Iterable[bytes]) -> tuple[int, int]:
    length = crc = 0
    for piece in pieces:
        length, crc = length + len(piece), zlib.crc32(piece, crc)
    return length, crc
