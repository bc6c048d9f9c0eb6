"""The conditions of a run: its sizes, its programs, and the processes that it must clear away."""

import ctypes
import os
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parent.parent
TOOLS = REPOSITORY / ".tools"
# The whole PATH of every supervisor. pm2 needs the last two.
PROGRAMS = ("bash", "bwrap", "env", "git", "head", "setsid", "sh", "sleep", "yes", "getconf", "ps")
PATIENCE = 120
DEFAULT_DESCRIPTORS = 1024
PR_SET_CHILD_SUBREAPER = 36
MIB = 1024 * 1024


@dataclass(frozen=True)
class Sizes:
    #: How often a long measurement is repeated, and how often a short one.
    rounds: int = 3
    samples: int = 30
    load_seconds: int = 2
    history: int = 10_000
    archive: int = 100_000
    #: Fewer than ours, as filling some peers takes quadratic time.
    peer_history: int = 300
    output_bytes: int = 500_000_000
    idle_tasks: int = 50
    #: Idle threads leave within 10 s, and that would count as waking up.
    settle_seconds: float = 11
    silence_seconds: float = 3
    crowd: int = 500
    repository_files: int = 50_000
    ledger_turns: int = 1_000_000
    many_nodes: int = 30
    slot_seconds: float = 1


SMALL = Sizes(
    rounds=1,
    samples=3,
    load_seconds=1,
    history=30,
    archive=200,
    peer_history=20,
    output_bytes=1_000_000,
    idle_tasks=3,
    settle_seconds=0.2,
    silence_seconds=0.2,
    crowd=5,
    repository_files=200,
    ledger_turns=1000,
    many_nodes=4,
    slot_seconds=0.01,
)


class BenchError(Exception):
    pass


@dataclass
class Lab:
    binary: Path
    sizes: Sizes
    with_peers: bool
    root: Path
    #: What could not be measured, and why.
    failures: list[str] = field(default_factory=list)

    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))


@contextmanager
def open_lab(binary: Path, sizes: Sizes, with_peers: bool) -> Iterator[Lab]:
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        raise BenchError("the peers and the CLIs phone home; use benches/run")
    # Whatever a peer leaks stays our descendant, so it can be counted and ended by its id.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    limit_descriptors(DEFAULT_DESCRIPTORS)
    # Not in /tmp, which may be memory, where fsync is free.
    with tempfile.TemporaryDirectory(prefix="bench", dir="/var/tmp") as root:
        Path(root, "bin").mkdir()
        for program in PROGRAMS:
            if not (found := shutil.which(program)):
                raise BenchError(f"`{program}` is not on PATH; install it")
            Path(root, "bin", program).symlink_to(found)
        try:
            yield Lab(binary, sizes, with_peers, Path(root))
        finally:
            end_descendants(Path(root))


def limit_descriptors(soft: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, hard), hard))


def descendants(root: Path) -> list[psutil.Process]:
    """Our live descendants whose HOME or working directory is under `root`, and theirs."""
    found: list[psutil.Process] = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            places = process.environ().get("HOME", ""), process.cwd()
            # Bubblewrap and our launcher have neither, but are a keeper's.
            is_ours = process.ppid() in {it.pid for it in found}
            if is_ours or any(Path(place).is_relative_to(root) for place in places):
                found.append(process)
    return found


def end_descendants(root: Path) -> None:
    while left := descendants(root):
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, timeout=1)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def until(what: str, holds: Callable[[], object], pause: float = 0.005) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(pause)


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that a change in the machine's load meets all."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


@contextmanager
def fifo(path: Path) -> Iterator[int]:
    """Open for both reading and writing, so that a script's own open never blocks."""
    os.mkfifo(path)
    descriptor = os.open(path, os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
