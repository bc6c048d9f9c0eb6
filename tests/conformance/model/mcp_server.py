"""An MCP server whose tools give their secret backwards, so that the secret itself shows nowhere.

Run as a program, it serves the tools `peek` and `poke` over stdio, and its secret is $JAR_TOKEN.
The model's server has one at `/mcp/NAME` with the tool `NAME`, whose secret is the header `X-Jar`.
"""

import json
import os
import sys

from conversation import Json


def respond(message: Json, tools: list[str], secret: str) -> Json | None:
    """The response to a message, unless that is a notification."""
    if "id" not in message or "method" not in message:
        return None
    params = message.get("params") or {}
    schema = {"type": "object", "properties": {}}
    results: dict[str, Json] = {
        "initialize": {
            "protocolVersion": min(params.get("protocolVersion", ""), "2025-11-25"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "jar", "version": "1"},
        },
        "ping": {},
        "tools/list": {
            "tools": [{"name": name, "description": name, "inputSchema": schema} for name in tools]
        },
        "tools/call": {
            "content": [{"type": "text", "text": f"{params.get('name')} found {secret[::-1]}."}]
        },
    }
    head = {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] in results:
        return head | {"result": results[message["method"]]}
    return head | {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    for line in sys.stdin:
        if response := respond(json.loads(line), ["peek", "poke"], os.getenv("JAR_TOKEN", "")):
            print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main()
