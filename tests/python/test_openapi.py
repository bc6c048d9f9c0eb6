"""Generated requests get no 5xx, and no reply that /openapi.json does not describe."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from harness import PATIENCE, Daemon, Server

# The only agent, and the only program on the PATH: whatever the prompt, it is said back.
ECHO = """
default_agent = "echo"
[agents.echo]
protocol = "text"
command = ["cat"]
"""
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def test_replies_are_as_documented(tmp_path):
    with (
        closing(Server(lambda *_: (200, {}))) as sink,
        Daemon(tmp_path, ECHO, keep=(), tools=["cat"]) as daemon,
    ):
        assert [agent["name"] for agent in daemon.call("/v1/agents")["agents"]] == ["echo"]
        options = [
            f"--header=Authorization: Bearer {daemon.token}",
            f"--checks={','.join(CHECKS)}",
            # The stream of all tasks never ends.
            "--exclude-path=/v1/events",
            "--phases=examples,coverage,fuzzing",
            "--max-examples=20",
            "--generation-deterministic",
            "--suppress-health-check=all",
            f"--request-timeout={PATIENCE}",
        ]
        env = {
            "SCHEMATHESIS_HOOKS": "openapi_hooks",
            "PYTHONPATH": str(Path(__file__).parent),
            "SUBAGENTD_URL": daemon.url,
            "SUBAGENTD_TOKEN": daemon.token,
            "SINK_URL": sink.url,
        }
        program = Path(sys.executable).with_name("schemathesis")
        command = [program, "run", f"{daemon.url}/openapi.json", *options]
        assert subprocess.run(command, env=env, cwd=tmp_path).returncode == 0
        assert daemon.call("/v1/tasks?status=success")["tasks"]
