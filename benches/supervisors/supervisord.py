"""supervisord, by XML-RPC. It signals whole process groups and does not rotate logs."""

from collections.abc import Iterator
from typing import Any
from xmlrpc.client import ServerProxy

from ..lab import TOOLS
from ..wire import Client, free_port
from .base import Job, Supervisor, read_in_pieces

CONFIG = """
[supervisord]
nodaemon = true
childlogdir = %(here)s
[inet_http_server]
port = 127.0.0.1:{port}
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[include]
files = *.program
"""
PROGRAM = """
[program:{job.id}]
command = bash {job.file}
autostart = false
autorestart = false
startsecs = 0
stopasgroup = true
stdout_logfile = %(here)s/{job.id}.log
stdout_logfile_maxbytes = 0
stderr_logfile = NONE
"""


class Supervisord(Supervisor):
    name = "supervisord"

    def launch(self) -> None:
        self.port, config = free_port(), self.root / "supervisord.conf"
        config.write_text(CONFIG.format(port=self.port))
        self.spawn(TOOLS / "bench/py/bin/supervisord", "--configuration", config)
        self.await_listening(self.port)
        self.rpc: Any = ServerProxy(f"http://127.0.0.1:{self.port}/RPC2").supervisor
        self.rpc.getState()

    def prepare(self, script: str, count: int = 1) -> list[Job]:
        jobs = super().prepare(script, count)
        programs = "".join(PROGRAM.format(job=job) for job in jobs)
        jobs[0].file.with_suffix(".program").write_text(programs)
        self.rpc.reloadConfig()
        for job in jobs:
            self.rpc.addProcessGroup(job.id)
        return jobs

    def start(self, job: Job) -> None:
        self.rpc.startProcess(job.id, False)

    def is_live(self, job: Job) -> bool:
        return self.rpc.getProcessInfo(job.id)["statename"] in ("STARTING", "RUNNING", "STOPPING")

    def glance(self, job: Job) -> None:
        self.rpc.tailProcessStdoutLog(job.id, 0, 2000)

    def stop(self, job: Job) -> None:
        self.rpc.stopProcess(job.id, False)

    def follow(self, job: Job) -> Iterator[bytes]:
        stream = Client(self.port)
        stream.ask(f"/logtail/{job.id}/stdout")
        return iter(stream.reply().read1, b"")

    def output(self, job: Job) -> Iterator[bytes]:
        return read_in_pieces(self.root / f"{job.id}.log")
