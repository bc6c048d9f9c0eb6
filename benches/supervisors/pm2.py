"""pm2, by its Node API, which `pm2_bridge.js` keeps connected. Its version check is off."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..lab import TOOLS, BenchError, Lab, end_descendants
from .base import Job, Supervisor, read_in_pieces

NODE = TOOLS / "bin/node"
PACKAGE = TOOLS / "bench/npm/lib/node_modules/pm2"


class Bridge:
    """In a home of its own, so that it is not counted among pm2's processes."""

    def __init__(self, env: dict[str, str], home: Path) -> None:
        command = [NODE, Path(__file__).with_name("pm2_bridge.js"), PACKAGE]
        pipe = subprocess.PIPE
        node = subprocess.Popen(
            command, env=env | {"HOME": str(home)}, cwd=home, stdin=pipe, stdout=pipe
        )
        assert node.stdin
        assert node.stdout
        self.requests, self.replies = node.stdin, node.stdout
        self.receive()

    def receive(self) -> Any:
        reply = json.loads(self.replies.readline())
        if "error" in reply:
            raise BenchError(reply["error"])
        return reply.get("result")

    def call(self, method: str, argument: object = None) -> Any:
        self.requests.write(f"{json.dumps([method, argument])}\n".encode())
        self.requests.flush()
        return self.receive()


class Pm2(Supervisor):
    name = "pm2"

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.home, self.bridges = self.root / "pm2", lab.directory()
        quiet = "PM2_DISABLE_VERSION_CHECK", "PM2_DISCRETE_MODE", "PM2_PROGRAMMATIC"
        self.env |= {"PM2_HOME": str(self.home), **dict.fromkeys(quiet, "true")}

    def __exit__(self, *_: object) -> None:
        end_descendants(self.bridges)
        super().__exit__()

    def launch(self) -> None:
        # First, as loading the library makes the daemon's directories.
        self.bridge = Bridge(self.env, self.bridges)
        self.spawn(NODE, PACKAGE / "lib/Daemon.js")
        self.await_listening(self.home / "rpc.sock")
        self.bridge.call("connect")

    def start(self, job: Job) -> None:
        script = {"name": job.id, "script": str(job.file), "interpreter": "bash"}
        places = {"cwd": str(self.root), "output": str(self.root / f"{job.id}.log")}
        self.bridge.call("start", {**script, **places, "autorestart": False, "vizion": False})

    def is_live(self, job: Job) -> bool:
        return self.bridge.call("status", job.id) in ("launching", "online", "stopping")

    def stop(self, job: Job) -> None:
        self.bridge.call("stop", job.id)

    def follow(self, job: Job) -> Iterator[bytes]:
        stream = Bridge(self.env, self.bridges)
        stream.call("connect")
        stream.call("follow", job.id)
        while True:
            yield stream.receive().encode()

    def output(self, job: Job) -> Iterator[bytes]:
        return read_in_pieces(self.root / f"{job.id}.log")
