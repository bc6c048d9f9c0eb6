"""subagentd, over HTTP with its token, and with every fsync."""

import base64
import json
import os
import random
import re
import uuid
from collections.abc import Iterator
from typing import Any

from ..lab import REPOSITORY, BenchError, Lab
from ..wire import Client, free_port
from .base import Job, Supervisor

TOKEN = "a-token-for-the-benchmark-only"
BUILT_IN = [profile.stem for profile in (REPOSITORY / "config/agents").glob("*.toml")]


class Subagentd(Supervisor):
    name = "subagentd"

    def __init__(self, lab: Lab, agent: str = "shell", slots: int = 1000) -> None:
        super().__init__(lab)
        self.agent, self.port, self.tasks = agent, free_port(), self.root / "home/tasks"
        self.project = self.root / "project"
        self.project.mkdir()
        #: More fields for each start.
        self.options: dict[str, str | bool] = {}
        removed = "".join(f"agents.{it}.enabled = false\n" for it in BUILT_IN if it != agent)
        (self.root / "config.toml").write_text(f"max_running = {slots}\ngrace = '1s'\n{removed}")
        self.env["SUBAGENTD_TOKEN"] = TOKEN

    def launch(self) -> None:
        places = "--home", self.root / "home", "--config", self.root / "config.toml"
        self.spawn(self.lab.binary, "serve", "--listen", f"127.0.0.1:{self.port}", *places)
        self.await_listening(self.port)
        self.http = Client(self.port, TOKEN)
        self.http.call("/v1/tasks?limit=1")

    def settle(self) -> None:
        self.http.call("/v1/doctor")

    def path(self, job: Job) -> str:
        return f"/v1/tasks/{job.id}"

    def post(self, prompt: str, query: str = "") -> Any:
        body = {"agent": self.agent, "prompt": prompt, "cwd": str(self.project), **self.options}
        return self.http.call(f"/v1/tasks{query}", body)

    def start(self, job: Job) -> None:
        job.id = self.post(job.text)["task_id"]

    def is_live(self, job: Job) -> bool:
        return self.http.call(self.path(job))["status"] in ("queued", "running")

    def stop(self, job: Job) -> None:
        self.http.call(f"{self.path(job)}/stop", {})

    def follow(self, job: Job) -> Iterator[bytes]:
        events = self.http.events(f"{self.path(job)}/events")
        return (event["text"].encode() for event in events if event["type"] == "text")

    def output(self, job: Job) -> Iterator[bytes]:
        with (self.tasks / job.id / "stdout.jsonl").open("rb") as file:
            for piece in map(json.loads, file):
                yield (
                    piece["text"].encode() if "text" in piece else base64.b64decode(piece["base64"])
                )

    def remember(self, count: int) -> None:
        """Restarts it with `count` finished tasks: a real one, and copies of it under new ids."""
        (job,) = self.run("echo hello")
        self.wait(job)
        self.daemon.terminate()
        self.daemon.wait()
        original = self.tasks / job.id
        entries = sorted(path.relative_to(original) for path in original.rglob("*"))
        contents = {it: (original / it).read_bytes() for it in entries if (original / it).is_file()}
        stamp = re.compile(rb"(?<=:\d\d\.)\d{6}(?=Z)")
        for number in range(count - 1):
            copy = self.tasks / str(uuid.uuid4())
            copy.mkdir(mode=0o700)
            for entry in entries:
                if entry in contents:
                    renamed = contents[entry].replace(job.id.encode(), copy.name.encode())
                    if entry.name == "session.json":
                        note = b'"metadata": {"chat": %d}' % (number // 20)
                        renamed = renamed.replace(b'"metadata": {}', note)
                        renamed = stamp.sub(lambda _: b"%06d" % random.randrange(10**6), renamed)
                    (copy / entry).write_bytes(renamed)
                else:
                    (copy / entry).mkdir()
        # Or else the writing back would be measured too.
        os.sync()
        # The first daemon enters the copies in the ledger.
        self.launch()
        self.http.call("/v1/usage")
        self.crash()
        self.launch()
        self.settle()
        self.http.call("/v1/usage")
        if damaged := self.http.call("/v1/tasks?limit=1").get("damaged"):
            raise BenchError(f"a copied task was not accepted: {damaged[0]}")
