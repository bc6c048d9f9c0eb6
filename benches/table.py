"""Results, their targets, and the Markdown that shows them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Value = float | str
TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Verdict:
    target: str
    #: None if what it is compared with was not measured.
    met: bool | None
    ratio: float | None = None
    #: Whether it holds on any machine, so that a miss is a fault.
    promised: bool = False


@dataclass(frozen=True)
class Line:
    measure: str
    #: By the supervisor's name.
    values: Mapping[str, Value]
    verdict: Verdict | None = None


def compare(
    ours: float, sign: Literal["≥", "≤"], factor: float, base: float | None, what: str
) -> Verdict:
    target = f"{sign} {factor:g}{TIMES} {what}"
    if not base:
        return Verdict(target, None)
    ratio = ours / base
    return Verdict(target, ratio >= factor if sign == "≥" else ratio <= factor, ratio)


def at_most(ours: float, limit: float) -> Verdict:
    return Verdict(f"≤ {limit:g}", ours <= limit)


def promise(ours: Value, wanted: Value) -> Verdict:
    return Verdict(show(wanted), ours == wanted, promised=True)


def show(value: Value) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(names: Sequence[str], lines: Iterable[Line]) -> str:
    rows = [["Measure", *names, "Target", "Ratio", "Met"], ["---"] * (len(names) + 4)]
    for line in lines:
        verdict = line.verdict or Verdict("", None)
        ratio = "" if verdict.ratio is None else f"{verdict.ratio:.2f}{TIMES}"
        met = {True: "yes", False: "**no**", None: ""}[verdict.met]
        values = [show(line.values.get(name, "")) for name in names]
        rows.append([line.measure, *values, verdict.target, ratio, met])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
