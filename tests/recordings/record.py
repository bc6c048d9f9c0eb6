"""Stands in for a real CLI while a driver's tests record it (see src/driver/testing.rs).

    record.py CLI VARIANT FILES COMMAND...

Runs the CLI in a throwaway home beside the scripted model, and passes on what it prints, less this
machine's paths and the bulk that no driver reads. FILES is a JSON list of paths and their contents.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CONFORMANCE = REPOSITORY / "tests/conformance"

BULK = re.compile(
    r"commands|agents|models|tools|skills|plugins|capabilities|account|subagent_stats"
    r"|available_output_styles|permission_suggestions|written_at|timestamp|userAgent"
    r"|.*_(commands|ms)|.*Ms|fast_mode.*|memory_paths|messaging_socket_path"
    r"|available(Commands|Skill.*)|authMethods"
)


def slim(value: object) -> object:
    if isinstance(value, dict):
        return {key: slim(item) for key, item in value.items() if not BULK.fullmatch(key)}
    return [slim(item) for item in value] if isinstance(value, list) else value


def furnish(cli: str, variant: str, root: Path, url: str) -> dict[str, str]:
    """Writes the CLI's configuration, and returns its environment."""
    text = (CONFORMANCE / f"clis/{cli}.toml").read_text()
    text = text.replace("{chatty}", "false")
    setup = tomllib.loads(text.replace("{url}", url).replace("{root}", str(root)))
    env = {"HOME": f"{root}/user", "PATH": f"{REPOSITORY}/.tools/bin:/usr/bin:/bin"}
    for layer in (setup[name] for name in dict.fromkeys(["base", variant])):
        env |= layer.get("env", {})
        for name, content in layer.get("files", {}).items():
            path = root / "user" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(content)
    return env


def rooted(text: str, root: str) -> str:
    """Moves the paths that the tests use into the throwaway directory."""
    return re.sub(r"(?<![\w/])(?=/(project|task)\b)", root, text)


def relay(root: str, cli: subprocess.Popen[str]) -> None:
    """Passes on our input, and then sees the CLI out: not all leave when it ends."""
    assert cli.stdin
    with cli.stdin:
        for line in sys.stdin:
            print(rooted(line, root), end="", file=cli.stdin, flush=True)
    try:
        cli.wait(3)
    except subprocess.TimeoutExpired:
        cli.terminate()


def main() -> None:
    cli, variant, files, *command = sys.argv[1:]
    serve = [sys.executable, "-B", str(CONFORMANCE / "model")]
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as root,
        subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as model,
    ):
        assert model.stdout
        url = f"http://127.0.0.1:{model.stdout.readline().strip()}"
        env = {name: rooted(value, root) for name, value in os.environ.items()}
        env |= furnish(cli, variant, Path(root), url)
        project = Path(root, "project")
        project.mkdir()
        for directory in ("user", "outside", "task/attachments"):
            Path(root, directory).mkdir(parents=True, exist_ok=True)
        for path, content in json.loads(files):
            Path(rooted(path, root)).write_text(content)
        command = [rooted(word, root) for word in command]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, cwd=project, env=env, stdin=pipe, stdout=pipe, text=True
        ) as process:
            assert process.stdout
            threading.Thread(target=relay, args=(root, process), daemon=True).start()
            for line in process.stdout:
                text = json.dumps(slim(json.loads(line)))
                for spelling in (root, root[1:], root.replace("/", "-")):
                    text = text.replace(spelling, "")
                print(text, flush=True)


if __name__ == "__main__":
    main()
