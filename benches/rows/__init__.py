"""The measurements. Each row's docstring is its method, which `--help` prints."""

from collections.abc import Callable, Iterator

from ..lab import Lab
from ..table import Line
from .chat import chat
from .cluster import nodes, spread
from .faults import crash, orphans
from .latency import line, start, stop
from .ledger import ledger
from .memory import memory
from .merge import merge
from .output import capture, tail
from .sandbox import sandbox
from .scale import archive, crowd, history
from .status import status
from .turn import turn

ROWS: dict[str, Callable[[Lab], Iterator[Line]]] = {
    row.__name__: row
    for row in (
        status,
        tail,
        start,
        line,
        stop,
        capture,
        memory,
        sandbox,
        ledger,
        turn,
        crowd,
        chat,
        nodes,
        spread,
        orphans,
        crash,
        # Last: once these have deleted their many files, making files is slow for minutes.
        history,
        merge,
        archive,
    )
}
