"""HTTP: one kept-alive connection for timing single calls, and `wrk` for load."""

import json
import re
import socket
import subprocess
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from .lab import PATIENCE, TOOLS, BenchError

CONNECTIONS = 32


class RefusedError(BenchError):
    pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Client:
    def __init__(self, port: int, token: str = "") -> None:
        self.port, self.token = port, token
        self.connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def another(self) -> "Client":
        return Client(self.port, self.token)

    def ask(self, path: str, body: object = None, accept: str = "*/*") -> None:
        headers = {"Content-Type": "application/json", "Accept": accept}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = None if body is None else json.dumps(body).encode()
        self.connection.request("POST" if data else "GET", path, data, headers)

    def reply(self) -> HTTPResponse:
        reply = self.connection.getresponse()
        if reply.status >= 300:
            raise RefusedError(f"{reply.status}: {reply.read().decode()}")
        return reply

    def call(self, path: str, body: object = None) -> Any:
        return json.loads(self.read(path, body))

    def read(self, path: str, body: object = None) -> bytes:
        try:
            self.ask(path, body)
            return self.reply().read()
        except ConnectionError:
            # A server closes a connection that has been idle.
            self.connection.close()
            self.ask(path, body)
            return self.reply().read()

    def events(self, path: str) -> Iterator[Any]:
        """Subscribes at once, on a connection of its own."""
        stream = self.another()
        stream.ask(path, accept="text/event-stream")
        return (json.loads(line[5:]) for line in stream.reply() if line.startswith(b"data:"))

    def load(self, path: str, seconds: int) -> float:
        """Requests a second. Any failed request spoils the figure, so it is an error."""
        command = [
            str(TOOLS / "bench/conda/bin/wrk"),
            *("--threads", "1", "--connections", str(CONNECTIONS), "--duration", str(seconds)),
            *("--timeout", "30", "--header", f"Authorization: Bearer {self.token}"),
            f"http://127.0.0.1:{self.port}{path}",
        ]
        report = subprocess.check_output(command, text=True)
        rate = re.search(r"Requests/sec:\s*(\S+)", report)
        if not rate or "Non-2xx" in report or "Socket errors" in report:
            raise BenchError(f"wrk saw failures:\n{report}")
        return float(rate[1])
