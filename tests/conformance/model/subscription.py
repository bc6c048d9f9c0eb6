"""A stand-in for the services behind a subscription, as a proxy that opens TLS.

Usage: subscription.py DIRECTORY MODEL_PORT. It prints its port, and leaves when stdin closes.
It writes `ca.pem` there. The file `generation` says which tokens are valid: those that end in
`genN`. A refresh spends them and gives out the next. Other calls go on to the scripted model.
"""

import base64
import http.client
import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOSTS = "api.anthropic.com platform.claude.com auth.openai.com chatgpt.com"
here, model_port = Path(sys.argv[1]), int(sys.argv[2])
generation = here / "generation"


def certify() -> ssl.SSLContext:
    def issue(name: str, *more: str) -> None:
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
        files = "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"
        command = "/usr/bin/openssl", "req", "-x509", *key, *files, *more
        subprocess.run(command, cwd=here, check=True, capture_output=True)

    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in HOSTS.split())
    leaf = "-addext", names, "-addext", "basicConstraints=CA:FALSE"
    issue("ca")
    issue("hosts", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(here / "hosts.pem", here / "hosts.key")
    return context


def tokens(number: int) -> dict[str, str | int]:
    account = {"chatgpt_account_id": "me", "chatgpt_user_id": "me", "chatgpt_plan_type": "plus"}
    claims = {"exp": 4_000_000_000, "https://api.openai.com/auth": account}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    signed = f"e30.{payload}.gen{number}"
    return {
        "access_token": signed,
        "id_token": signed,
        "refresh_token": f"refresh-gen{number}",
        "expires_in": 28_800,
        "token_type": "Bearer",
        "scope": "user:inference user:profile",
    }


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        self.send_response(200)
        self.end_headers()
        try:
            with tls.wrap_socket(self.connection, server_side=True) as inner:
                Handler(inner, self.client_address, self.server)
        except OSError:
            pass

    def do_GET(self) -> None:
        self.reply(404, b"{}")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        valid, route = int(generation.read_text()), self.path.split("?")[0].rsplit("/", 1)[1]
        if route == "token" and f"refresh-gen{valid}".encode() in body:
            generation.write_text(str(valid + 1))
            self.reply(200, json.dumps(tokens(valid + 1)).encode())
        elif route not in ("token", "messages", "responses"):
            self.reply(404, b"{}")
        elif route == "token" or not self.headers.get("authorization", "").endswith(f"gen{valid}"):
            self.reply(401, b'{"error": {"type": "authentication_error", "message": "spent"}}')
        else:
            model = http.client.HTTPConnection("127.0.0.1", model_port)
            model.request("POST", f"/v1/{route}", body)
            answer = model.getresponse()
            self.reply(answer.status, answer.read(), answer.headers["content-type"])

    def log_message(self, *_: object) -> None:
        pass

    def reply(self, status: int, body: bytes, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


generation.write_text("0")
tls = certify()
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
