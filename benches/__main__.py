"""Runs the chosen rows and prints the table. A missed target is no error; a broken promise is."""

import argparse
import inspect
import os
import platform
import re
import sys
import textwrap
import time
from pathlib import Path

from .lab import SMALL, BenchError, Sizes, open_lab
from .rows import ROWS
from .supervisors import entrants
from .table import Line, markdown


def parse() -> argparse.Namespace:
    methods = (
        f"{name}\n{textwrap.indent(inspect.getdoc(row) or '', '  ')}" for name, row in ROWS.items()
    )
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures subagentd beside sandbox-agent, pueue, supervisord and pm2.",
        epilog="\n\n".join(["rows:", *methods]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    option = parser.add_argument
    option("--binary", type=Path, metavar="PATH", help="measure this, instead of a release build")
    option("--only", type=lambda text: text.split(","), metavar="ROW,…", help="only these rows")
    option("--small", action="store_true", help="tiny sizes, to try the harness")
    option("--smoke", action="store_true", help="--small, on the debug build, with no peer or CLI")
    option("--check", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    given.only = given.only or [name for name in ROWS if not (given.smoke and name == "turn")]
    if unknown := [name for name in given.only if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    return given


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, Linux {platform.release()}, load {os.getloadavg()[0]:.1f} before the run."


def main() -> int:
    given = parse()
    if given.check:
        return 0
    conditions = machine()
    sizes = SMALL if given.small or given.smoke else Sizes()
    lines: list[Line] = []
    with open_lab(given.binary, sizes, with_peers=not given.smoke) as lab:
        for name in given.only:
            began = time.monotonic()
            try:
                lines.extend(ROWS[name](lab))
            except (BenchError, OSError) as error:
                lab.failures.append(f"{name}: {error!r}")
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(markdown([kind.name for kind in entrants(lab)], lines), conditions, sep="\n\n")
    if sizes is SMALL:
        print("The sizes were tiny, so these figures mean nothing.")
    broken = [
        it.measure for it in lines if it.verdict and it.verdict.promised and not it.verdict.met
    ]
    for failure in lab.failures + broken:
        print(f"failed: {failure}", file=sys.stderr)
    return 1 if lab.failures or broken else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"benches/run: {error}")
