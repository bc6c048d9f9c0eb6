"""Adding up a long ledger."""

import datetime
import uuid
from collections.abc import Iterator
from functools import partial

from ..lab import BenchError, Lab, medians, milliseconds
from ..supervisors import Subagentd
from ..table import Line, at_most
from .common import OURS

DAYS = 365


def ledger(lab: Lab) -> Iterator[Line]:
    """A ledger of a million turns over a year: the line of one real turn, repeated with other
    times, tasks, names and figures. `/v1/usage` adds up all of it, from the page cache. The figure
    is that of the slowest grouping.
    """
    turns = lab.sizes.ledger_turns
    with Subagentd(lab) as ours:
        (job,) = ours.run("true")
        ours.wait(job)
        ours.http.call("/v1/usage")
        (real,) = (ours.root / "home/ledger").iterdir()
        header, line = real.read_text().splitlines()
        columns = dict(zip(header.split("\t"), line.split("\t"), strict=True))
        for age in range(DAYS):
            day = datetime.date.fromisoformat(real.stem) - datetime.timedelta(age + 1)
            rows = (_row(columns, day, number) for number in range(age, turns - 1, DAYS))
            real.with_stem(str(day)).write_text("\n".join([header, *rows, ""]))

        def add_up(by: str) -> None:
            if (counted := ours.http.call(f"/v1/usage?by={by}")["total"]["turns"]) != turns:
                raise BenchError(f"{counted} of {turns} turns were counted")

        groupings = "agent", "model", "owner", "project", "day"
        measures = (partial(milliseconds, partial(add_up, by)) for by in groupings)
        slowest = max(medians(lab.sizes.rounds, *measures))
    yield Line(f"Usage over {turns:,} turns, ms", {OURS: slowest}, at_most(slowest, 1000))


def _row(columns: dict[str, str], day: datetime.date, number: int) -> str:
    changed = {
        "time": f"{day}{columns['time'][10:]}",
        "task": uuid.UUID(int=number),
        "agent": f"agent-{number % 6}",
        "model": f"some-large-model-{number % 11}",
        "owner": f"token-{number % 23}",
        "project": f"project-{number % 47}",
        "input_tokens": number % 900_000,
        "output_tokens": number % 9000,
        "cost_usd": number % 9973 / 7919,
    }
    return "\t".join(map(str, {**columns, **changed}.values()))
