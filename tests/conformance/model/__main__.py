"""A model server that does what its prompts say, so that real CLIs can be tested offline.

    python3 tests/conformance/model [--log FILE]

It listens on loopback, prints its port, and leaves when its stdin closes. The language is
described in script.py.
"""

import argparse
import contextlib
import json
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import chat_api
import gemini_api
import mcp_server
import messages_api
import responses_api
from conversation import INPUT_TOKENS, Api, CutError, Json
from refusals import REFUSALS
from script import Reply

# By the end of the path.
APIS: dict[str, Api] = {
    "/messages": messages_api,
    "/responses": responses_api,
    "/chat/completions": chat_api,
    ":generateContent": gemini_api,
    ":streamGenerateContent": gemini_api,
}

# The events that finish a text. A stream is cut before them, in mid-sentence.
CLOSING = ("content_block_stop", "response.output_item.done")


class Server(ThreadingHTTPServer):
    def __init__(self, log: Path | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.log = log
        self.log_lock = threading.Lock()
        self.attempts: Counter[str] = Counter()

    def record(self, entry: Json) -> None:
        if self.log:
            with self.log_lock, self.log.open("a") as log:
                log.write(json.dumps(entry) + "\n")


class Handler(BaseHTTPRequestHandler):
    server: Server
    # Only in chunks can a client tell a stream that was cut from one that ended.
    protocol_version = "HTTP/1.1"

    def end_headers(self) -> None:
        self.send_header("Connection", "close")
        super().end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """The request log says more."""

    def do_GET(self) -> None:
        if self.path.endswith("/models"):
            self.send_json(200, {"object": "list", "data": [{"id": "mock", "object": "model"}]})
        elif self.path.startswith("/mcp/"):
            self.send_empty(405)
        else:
            self.fail("404")

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = urlsplit(self.path).path
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        # An interrupted CLI hangs up, and so do we to cut a reply.
        with contextlib.suppress(ConnectionError, CutError):
            if api:
                self.converse(api, path, body)
            elif path.startswith("/mcp/"):
                self.serve_mcp(path.removeprefix("/mcp/"), body)
            elif path.endswith(("/count_tokens", ":countTokens")):
                self.send_json(200, {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
            else:
                self.fail("404")

    def converse(self, api: Api, path: str, body: Json) -> None:
        request = api.read(path, body)
        reply = Reply(request, self.server.attempts)
        steps = [f"{step.verb}: {step.argument}" for step in reply.steps]
        self.server.record({**asdict(request), "tools": sorted(request.tools), "reply": steps})
        if name := reply.failure():
            self.fail(name)
        elif body.get("stream") or ":stream" in path:
            events = api.stream(request.model, reply.parts())
            if reply.is_cut():
                events = (e for e in events if isinstance(e, str) or e.get("type") not in CLOSING)
            self.send_events(events)
        else:
            self.send_json(200, api.whole(request.model, reply.parts()))

    def serve_mcp(self, tool: str, message: Json) -> None:
        if response := mcp_server.respond(message, [tool], self.headers.get("X-Jar", "")):
            self.send_json(200, response)
        else:
            self.send_empty(202)

    def send_empty(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def fail(self, name: str) -> None:
        refusal = REFUSALS[name]
        body = refusal.body(google="generatecontent" in self.path.lower())
        self.send_json(refusal.status, body, refusal.headers)

    def send_json(self, status: int, value: Json, headers: dict[str, str] | None = None) -> None:
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        for name, text in (headers or {}).items():
            self.send_header(name, text)
        if status == 429 and self.path.endswith("/chat/completions"):
            # OpenCode has no setting for its retries, and would take over a minute.
            self.send_header("Retry-After-Ms", "10")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def send_events(self, events: Iterator[Json | str]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            if isinstance(event, str):
                self.send_chunk(f"data: {event}\n\n")
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.send_chunk(f"{name}data: {json.dumps(event)}\n\n")
        self.send_chunk("")

    def send_chunk(self, text: str) -> None:
        data = text.encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def main() -> None:
    parser = argparse.ArgumentParser(description="A model that does what its prompts say.")
    parser.add_argument("--log", type=Path, help="append each request and reply, as a JSON line")
    server = Server(parser.parse_args().log)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    # Whoever started the server holds its stdin, so it cannot outlive a test that is killed.
    sys.stdin.read()


if __name__ == "__main__":
    main()
