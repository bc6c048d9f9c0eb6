"""pueue, by its own protocol: CBOR on a Unix socket, each message after its length."""

import json
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cbor2

from ..lab import PATIENCE, TOOLS, BenchError
from .base import Job, Supervisor, read_in_pieces

PROGRAMS = TOOLS / "bench/conda/bin"


class Connection:
    def __init__(self, root: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(root / "socket"))
        self.reader = self.socket.makefile("rb")
        self.send((root / "shared_secret").read_bytes())
        self.receive()

    def send(self, message: bytes) -> None:
        self.socket.sendall(len(message).to_bytes(8) + message)

    def receive(self) -> bytes:
        return self.reader.read(int.from_bytes(self.reader.read(8)))

    def call(self, **request: object) -> Any:
        self.send(cbor2.dumps(request))
        reply = cbor2.loads(self.receive())
        if "Failure" in reply:
            raise BenchError(reply["Failure"])
        return reply


class Pueue(Supervisor):
    name = "pueue"

    def launch(self) -> None:
        root, config = str(self.root), self.root / "pueue.yml"
        shared = {"pueue_directory": root, "runtime_directory": root}
        config.write_text(json.dumps({"shared": {**shared, "unix_socket_path": f"{root}/socket"}}))
        self.spawn(PROGRAMS / "pueued", "--config", config)
        self.await_listening(self.root / "socket")
        self.connection = Connection(self.root)

    def start(self, job: Job) -> None:
        task = {"command": f"exec bash {job.file}", "path": str(self.root), "envs": self.env}
        when = {"start_immediately": True, "stashed": False, "group": "default", "dependencies": []}
        job.id = str(self.connection.call(Add={**task, **when})["AddedTask"]["task_id"])

    def log(self, job: Job, with_tail: bool) -> Any:
        request = {"tasks": _only(job), "send_logs": with_tail, "lines": 20}
        return self.connection.call(Log=request)["Log"].get(int(job.id))

    def is_live(self, job: Job) -> bool:
        found = self.log(job, with_tail=False)
        return found is not None and "Done" not in found["task"]["status"]

    def glance(self, job: Job) -> None:
        self.log(job, with_tail=True)

    def stop(self, job: Job) -> None:
        self.connection.call(Kill={"tasks": _only(job)})

    def follow(self, job: Job) -> Iterator[bytes]:
        # The CLI reads the log itself, more often than the daemon's stream does.
        command = [f"{PROGRAMS}/pueue", "--config", f"{self.root}/pueue.yml", "follow", job.id]
        with subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE) as follower:
            assert follower.stdout
            try:
                yield from follower.stdout
            finally:
                follower.kill()

    def output(self, job: Job) -> Iterator[bytes]:
        return read_in_pieces(self.root / f"task_logs/{job.id}.log")


def _only(job: Job) -> object:
    return {"TaskIds": [int(job.id)]}
