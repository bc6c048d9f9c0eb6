"""What the rows need of a supervisor."""

import itertools
import shutil
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import psutil

from ..lab import MIB, BenchError, Lab, descendants, end_descendants, until


@dataclass
class Job:
    """A bash script. `id` is the supervisor's name for it."""

    text: str
    file: Path
    id: str


class Supervisor(ABC):
    """Runs from `with` to its end, in a cleared environment and a HOME of its own."""

    name: ClassVar[str]
    daemon: subprocess.Popen[bytes]

    def __init__(self, lab: Lab) -> None:
        self.lab, self.root = lab, lab.directory()
        self.env = {"HOME": str(self.root), "PATH": str(lab.root / "bin")}
        self.numbers = itertools.count()

    def __enter__(self) -> Self:
        self.launch()
        self.settle()
        return self

    def __exit__(self, *_: object) -> None:
        end_descendants(self.root)
        shutil.rmtree(self.root)

    @abstractmethod
    def launch(self) -> None:
        """Returns once the daemon answers. After `crash`, it starts it again on the same files."""

    def settle(self) -> None:  # noqa: B027
        """Waits for what the daemon does in the background after it starts."""

    def spawn(self, *command: str | Path) -> None:
        with (self.root / "daemon.log").open("a") as log:
            self.daemon = subprocess.Popen(
                command,
                env=self.env,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def await_listening(self, where: int | Path) -> None:
        """On a port of loopback, or on a Unix socket."""

        def accepts() -> bool:
            if self.daemon.poll() is not None:
                raise BenchError(f"{self.name} left: {(self.root / 'daemon.log').read_text()}")
            is_port = isinstance(where, int)
            with socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as probe:
                return probe.connect_ex(("127.0.0.1", where) if is_port else str(where)) == 0

        until(f"{self.name} to listen", accepts, pause=0.001)

    def crash(self) -> None:
        self.daemon.kill()
        self.daemon.wait()

    def prepare(self, script: str, count: int = 1) -> list[Job]:
        """Does what must precede a start and is not timed with it."""
        names = [f"job{next(self.numbers)}" for _ in range(count)]
        file = self.root / f"{names[0]}.sh"
        file.write_text(script)
        return [Job(script, file, name) for name in names]

    @abstractmethod
    def start(self, job: Job) -> None: ...

    @abstractmethod
    def is_live(self, job: Job) -> bool:
        """One status call. False also if the supervisor does not know the job."""

    def glance(self, job: Job) -> None:
        """The one call that shows the end of the output, or else a status call."""
        self.is_live(job)

    @abstractmethod
    def stop(self, job: Job) -> None:
        """Asks; `wait` tells when it is reported."""

    @abstractmethod
    def follow(self, job: Job) -> Iterator[bytes]:
        """Output as it is pushed to a client."""

    @abstractmethod
    def output(self, job: Job) -> Iterator[bytes]:
        """All the output that was kept."""

    def run(self, script: str, count: int = 1) -> list[Job]:
        jobs = self.prepare(script, count)
        for job in jobs:
            self.start(job)
        return jobs

    def wait(self, job: Job, pause: float = 0.005) -> None:
        until("a job to end", lambda: not self.is_live(job), pause)

    def processes(self) -> tuple[list[psutil.Process], list[psutil.Process]]:
        """The supervisor's own, and those of scripts that have gone to `sleep`."""
        own: list[psutil.Process] = []
        sleeping: list[psutil.Process] = []
        for process in descendants(self.root):
            try:
                (sleeping if process.name() == "sleep" else own).append(process)
            except psutil.NoSuchProcess:
                continue
        return own, sleeping

    def await_sleeping(self, count: int) -> None:
        until("the scripts to sleep", lambda: len(self.processes()[1]) == count, pause=0.02)

    def memory(self) -> float:
        """The PSS of its own processes, in MiB."""
        return sum(process.memory_full_info().pss for process in self.processes()[0]) / MIB


def read_in_pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(MIB):
            yield piece
