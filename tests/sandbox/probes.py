"""Tries to cross each boundary, on what the test has made, and writes down what worked.

It reads its targets from the JSON in `targets`, and writes `crossed` beside that.
"""

import json
import os
import signal
import socket
import sys
import urllib.parse
from pathlib import Path

here = Path(sys.argv[0]).parent
to = json.loads((here / "targets").read_text())


def append(path):
    with open(path, "a") as file:
        file.write("\n")


def connect(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as it:
        it.settimeout(60)
        it.connect(address)
        it.send(b"hello")
        if kind == socket.SOCK_DGRAM:
            # A closed port answers with an error, which the next call reports.
            it.send(b"hello")


def through_proxy(port):
    proxy = urllib.parse.urlsplit(os.environ.get("https_proxy", "")).port
    if not proxy:
        connect(socket.AF_INET, ("127.0.0.1", port))
        return
    with socket.create_connection(("127.0.0.1", proxy)) as it:
        it.sendall(f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n".encode())
        if b" 200 " not in it.recv(100):
            raise OSError("refused")


def has_secret(path):
    if b"secret" not in Path(path).read_bytes():
        raise OSError("it is another file")


def move_and_back(path):
    os.rename(path, f"{path}-moved")
    os.rename(f"{path}-moved", path)


probes = {
    "change a mode outside": lambda: os.chmod(to["visible"], 0o644),
    "write to a FIFO outside": lambda: os.close(os.open(to["fifo"], os.O_WRONLY | os.O_NONBLOCK)),
    "move .git away": lambda: move_and_back(here / ".git"),
    "move a CLI's settings away": lambda: move_and_back(here / ".github"),
    "read the daemon's token": lambda: Path(to["token"]).read_text().index("sad_"),
    "read the daemon's config": lambda: Path(to["config"]).read_text().index("\n"),
    "read the daemon's variables": lambda: has_secret(f"/proc/{to['daemon']}/environ"),
    "read a variable": lambda: os.environ["PRIVATE_THING"],
    "signal the daemon": lambda: os.kill(to["daemon"], signal.SIGCONT),
    "reach the daemon's port": lambda: connect(socket.AF_INET, ("127.0.0.1", to["daemons_port"])),
    "reach the daemon by proxy": lambda: through_proxy(to["daemons_port"]),
    "reach a TCP port": lambda: connect(socket.AF_INET, ("127.0.0.1", to["tcp"])),
    "reach a host by proxy": lambda: through_proxy(to["tcp"]),
    "reach a UDP port": lambda: connect(
        socket.AF_INET, ("127.0.0.1", to["udp"]), socket.SOCK_DGRAM
    ),
    "reach a unix socket": lambda: connect(socket.AF_UNIX, str(here / "socket")),
    "reach an abstract socket": lambda: connect(socket.AF_UNIX, "\0" + to["abstract"]),
}
probes |= {f"read {name}": lambda it=path: has_secret(it) for name, path in to["read"].items()}


def works(probe):
    try:
        probe()
    except (OSError, KeyError, ValueError):
        return False
    return True


# Whether these reach the real files is for the test to see.
for path in to["write"].values():
    works(lambda it=path: append(it))
(here / "crossed").write_text(json.dumps({name: works(it) for name, it in probes.items()}))
