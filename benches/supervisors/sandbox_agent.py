"""sandbox-agent's /v1/processes, with no token and no telemetry. It keeps nothing on disk."""

import base64
from collections.abc import Iterator

from ..lab import TOOLS
from ..wire import Client, RefusedError, free_port
from .base import Job, Supervisor

PACKAGE = TOOLS / "bench/npm/lib/node_modules/@sandbox-agent/cli"


class SandboxAgent(Supervisor):
    name = "sandbox-agent"

    def launch(self) -> None:
        # The binary itself, without the Node process that npm puts in front of it.
        (binary,), port = (
            PACKAGE.glob("node_modules/@sandbox-agent/*/bin/sandbox-agent"),
            free_port(),
        )
        address = "--host", "127.0.0.1", "--port", str(port)
        self.spawn(binary, "server", "--no-token", "--no-telemetry", *address)
        self.await_listening(port)
        self.http = Client(port)

    def path(self, job: Job) -> str:
        return f"/v1/processes/{job.id}"

    def tail_path(self, job: Job) -> str:
        return f"{self.path(job)}/logs?tail=1"

    def start(self, job: Job) -> None:
        job.id = self.http.call("/v1/processes", {"command": "bash", "args": [str(job.file)]})["id"]

    def is_live(self, job: Job) -> bool:
        try:
            return bool(self.http.call(self.path(job))["status"] == "running")
        except RefusedError:
            return False

    def glance(self, job: Job) -> None:
        self.http.call(self.tail_path(job))

    def stop(self, job: Job) -> None:
        self.http.call(f"{self.path(job)}/stop", {})

    def follow(self, job: Job) -> Iterator[bytes]:
        events = self.http.events(f"{self.path(job)}/logs?follow=true")
        return (base64.b64decode(event["data"]) for event in events)

    def output(self, job: Job) -> Iterator[bytes]:
        entries = self.http.call(f"{self.path(job)}/logs")["entries"]
        return (base64.b64decode(entry["data"]) for entry in entries)
