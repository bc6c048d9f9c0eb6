"""Calls each tool with the official SDK's client, and prints what it got as JSON.

Usage: sdk_client.py (URL | BINARY) (legacy | auto)
"""

import asyncio
import json
import os
import sys
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent


async def exercise(client: Client) -> dict[str, Any]:
    seen: dict[str, Any] = {"version": client.protocol_version}
    seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]

    async def call(tool: str, **arguments: object) -> None:
        result = await client.call_tool(tool, arguments)
        (content,) = result.content
        assert not result.is_error, result
        assert isinstance(content, TextContent)
        seen[tool] = json.loads(content.text)

    await call("agents")
    await call("start", agent="shell", prompt="echo one")
    task_id = seen["start"]["task_id"]
    await call("send", task_id=task_id, message="sleep 3000", wait_seconds=0)
    while seen.get("status", seen["send"])["status"] == "queued" or "status" not in seen:
        await call("status", task_id=task_id, wait_seconds=1)
    await call("stop", task_id=task_id)
    seen["unknown_task_is_error"] = (await client.call_tool("stop", {"task_id": "x"})).is_error
    return seen


async def main(server: str, mode: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ['SUBAGENTD_TOKEN']}"}
    async with httpx2.AsyncClient(headers=headers, timeout=90) as http:
        transport = (
            streamable_http_client(server, http_client=http)
            if server.startswith("http://")
            else StdioServerParameters(command=server, args=["mcp"], env=dict(os.environ))
        )
        async with Client(transport, mode=mode) as client:
            print(json.dumps(await exercise(client)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
