"""The real daemon in a cleared environment, and small HTTP servers to stand beside it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

REPOSITORY = Path(__file__).resolve().parents[2]
DEBUG_BUILD = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/subagentd"
BINARY = os.environ.get("SUBAGENTD_BINARY", DEBUG_BUILD)
BUILT_IN = [profile.stem for profile in (REPOSITORY / "config/agents").glob("*.toml")]
# Generous, since it only bounds a failure.
PATIENCE = 60
TOOLS = ("bash", "cat", "seq", "sleep")


def eventually(what, check):
    deadline = time.monotonic() + PATIENCE
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Daemon:
    """Has the built-in agents named in `keep` and those of `config`, and keeps its port."""

    def __init__(self, root, config="", keep=("shell",), tools=TOOLS, env=None):
        self.root, self.home, self.project = root, root / "home", root / "project"
        for name in ("user", "project", "bin"):
            (root / name).mkdir(exist_ok=True)
        for tool in tools:
            (root / "bin" / tool).symlink_to(shutil.which(tool))
        removed = "".join(f"agents.{it}.enabled = false\n" for it in BUILT_IN if it not in keep)
        (root / "config.toml").write_text(removed + config)
        self.url = f"http://127.0.0.1:{free_port()}"
        self.env = {
            "HOME": str(root / "user"),
            "PATH": str(root / "bin"),
            "SUBAGENTD_HOME": str(self.home),
            "SUBAGENTD_CONFIG": str(root / "config.toml"),
            "SUBAGENTD_LISTEN": self.url.removeprefix("http://"),
            **(env or {}),
        }
        self.launch()
        self.token = self.cli("token")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end(signal.SIGTERM)
        log = (self.root / "daemon.log").read_text()
        print(log)
        assert "panicked" not in log
        eventually("every process to be gone", lambda: not self.processes())

    def launch(self):
        with (self.root / "daemon.log").open("a") as log:
            self.process = subprocess.Popen(
                [BINARY, "serve"], env=self.env, cwd=self.root, stdout=subprocess.PIPE, stderr=log
            )
        assert b"listening" in self.process.stdout.readline()

    def end(self, how):
        self.process.send_signal(how)
        self.process.wait(PATIENCE)
        self.process.stdout.close()

    def processes(self):
        def is_ours(environ):
            try:
                return f"HOME={self.env['HOME']}".encode() in environ.read_bytes().split(b"\0")
            except OSError:
                return False

        return [it.parent.name for it in Path("/proc").glob("[0-9]*/environ") if is_ours(it)]

    def cli(self, *arguments):
        return subprocess.check_output([BINARY, *arguments], env=self.env, text=True).strip()

    def call(self, path, body=None):
        reply = requests.request(
            "GET" if body is None else "POST",
            self.url + path,
            json=body,
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=PATIENCE,
        )
        assert reply.ok, reply.text
        return reply.json()

    def tasks(self):
        """Oldest first."""
        return self.call("/v1/tasks?limit=1000")["tasks"][::-1]

    def events(self, task, kind):
        events = self.call(f"/v1/tasks/{task['task_id']}/events")["events"]
        return [event for event in events if event["type"] == kind]

    def shell(self, script, **options):
        """Starts a script, and returns the task's path."""
        body = {"agent": "shell", "prompt": script, "cwd": str(self.project), **options}
        return f"/v1/tasks/{self.call('/v1/tasks', body)['task_id']}"

    def gate(self, name="gate"):
        """A command that runs until the project has a file of this name."""
        return f"until [ -e {self.project / name} ]; do sleep 0.02; done"

    def open(self, name="gate"):
        (self.project / name).touch()


class Server:
    """Serves `answer(method, path, headers, body)`, which returns a status and JSON."""

    def __init__(self, answer, port=0):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, reply = answer(self.command, self.path, self.headers, body)
                # The caller may have been killed meanwhile.
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(reply).encode())

            do_POST = do_PATCH = do_DELETE = respond  # noqa: N815

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()
