"""Puts one prompt to several agents at once. It needs only the standard library.

export SUBAGENTD_TOKEN=$(subagentd token)
python fan_out.py "review the last commit" claude codex
"""

import json
import os
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.error import HTTPError


def call(path: str, body: object = None) -> Any:
    request = urllib.request.Request(
        os.environ.get("SUBAGENTD_URL", "http://127.0.0.1:7420") + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {os.environ['SUBAGENTD_TOKEN']}"},
    )
    # The token must not pass through a proxy that is set for the internet.
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def fan_out(prompt: str, agents: list[str], **options: object) -> dict[str, str]:
    """Each agent's answer, or why there is none. `options` are further fields of start."""

    def ask(agent: str) -> str:
        # Nobody is there to approve, so requests are denied at once.
        body = {"prompt": prompt, "agent": agent, "request_timeout": 0, **options}
        try:
            task = call("/v1/tasks", body)
            while task["status"] in ("queued", "running", "waiting"):
                task = call(f"/v1/tasks/{task['task_id']}?wait=10m&until=done&max_bytes=1048576")
        except HTTPError as refusal:
            with refusal:
                return f"refused: {json.load(refusal)['detail']}"
        if task["status"] in ("success", "idle"):
            return str(task["final"])
        return f"{task['status']}: {task['error']['message'] if task['error'] else task['reason']}"

    with ThreadPoolExecutor(max(len(agents), 1)) as threads:
        return dict(zip(agents, threads.map(ask, agents), strict=True))


if __name__ == "__main__":
    if len(sys.argv) < 3 or "SUBAGENTD_TOKEN" not in os.environ:
        sys.exit(__doc__)
    answers = fan_out(sys.argv[1], sys.argv[2:], cwd=os.getcwd(), mode="read-only")
    for name, answer in answers.items():
        print(f"## {name}\n\n{answer}\n")
