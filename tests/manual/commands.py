"""Follows the README and the guide as a new user would, each in an empty home directory.

The lines of every `sh` and `bash` block go to one shell, in order, and must succeed. A `text` block
is what the block before it must print; in it, `…` and a task's id match anything. The binary, the
sandbox and Claude Code are real. The model is scripted, and the lines in STAND_INS are replaced.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(sys.argv[1]).resolve(strict=True)

# What runs in place of the lines that build or install.
STAND_INS = {
    "cargo run -- serve": '"$BUILT" serve',
    "cargo install --locked --path .": 'ln -s "$BUILT" ~/.cargo/bin/subagentd',
    "sudo apt install bubblewrap": "bwrap --version",
    "cargo test": 'grep -qx "step cargo test" "$CLONE/.ci/run"',
}

# What the model does for each prompt, in the language of tests/conformance/model/script.py.
SCRIPTS = {
    "fix the failing test": [
        'RUN: test "$SUBAGENTD_SANDBOX" = 1 && sed -i s/Helo/Hello/ greet.sh',
        "SAY: Fixed the spelling.",
    ],
    "add a README.md that says how to run the script": [
        "RUN: echo 'Run sh greet.sh NAME' > README.md",
        "SAY: Added it.",
    ],
}

# The README's "one of your git repositories".
NPM_REPOSITORY = """
git init -q -b main ~/app && cd ~/app
echo 'echo Helo' > greet.sh
echo '{"name": "app", "scripts": {"test": "sh greet.sh | grep Hello"}}' > package.json
echo '{"name": "app", "lockfileVersion": 3, "packages": {"": {"name": "app"}}}' > package-lock.json
git add . && git commit -q -m Start
"""


def wait_until(condition: Callable[[], object], what: Callable[[], str]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what()}"
        time.sleep(0.02)


def processes_of(home: Path) -> list[int]:
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"HOME={home}".encode() in environ.read_bytes().split(b"\0"):
                found.append(int(environ.parent.name))
        except OSError:
            continue
    return found


class Reader:
    """A user with two terminals: one for the daemon, and one for everything else."""

    def __init__(self, root: Path, model: str, stack: ExitStack) -> None:
        self.root, self.stack, self.home = root, stack, root / "home"
        self.printed = ""
        for directory in ("home/.cargo/bin", "home/.claude", "bin"):
            (root / directory).mkdir(parents=True)
        for tool in ("bin/claude", "runtime/bin/node", "runtime/bin/npm"):
            path = ROOT / ".tools" / tool
            (root / "bin" / path.name).symlink_to(path.resolve(strict=True))
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        # A hook adds the script to the prompt, so that the pages' prompts stay as they are.
        scripts = {prompt: "\n".join(["Do this:", *lines, ""]) for prompt, lines in SCRIPTS.items()}
        (self.home / ".claude/scripts").mkdir()
        (self.home / ".claude/scripts/all.json").write_text(json.dumps(scripts))
        lookup = "jq -r --slurpfile all ~/.claude/scripts/all.json '$all[0][.prompt] // empty'"
        hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": lookup}]}]}
        (self.home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.home}/.cargo/bin:{root}/bin:/usr/bin:/bin",
            "BUILT": str(BINARY),
            "CLONE": str(ROOT),
            "ANTHROPIC_BASE_URL": model,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
        }
        stack.callback(
            wait_until, lambda: not processes_of(self.home), lambda: f"{processes_of(self.home)}"
        )
        self.shell = self.terminal("shell", [])

    def terminal(self, name: str, arguments: list[str]) -> subprocess.Popen[str]:
        with (self.root / name).open("w") as screen:
            process = subprocess.Popen(
                ["bash", "-euo", "pipefail", *arguments],
                cwd=self.home,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=screen,
                stderr=screen,
                text=True,
                start_new_session=True,
            )

        def close() -> None:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
            process.communicate(timeout=30)

        self.stack.callback(close)
        return process

    def read(self, name: str, process: subprocess.Popen[str], start: int, end: str) -> str:
        """What the terminal shows from `start`, once that includes `end`."""

        def shown() -> str:
            return (self.root / name).read_text()[start:]

        wait_until(lambda: end in shown() or process.poll() is not None, shown)
        assert end in shown(), f"the command failed:\n{shown()}"
        return shown().partition(end)[0]

    def type(self, line: str) -> str:
        if line.endswith(" serve"):
            return self.read("daemon", self.terminal("daemon", ["-c", f"exec {line}"]), 0, "Try it")
        start = len((self.root / "shell").read_text())
        assert self.shell.stdin
        self.shell.stdin.write(f"{{ {line}\n}} </dev/null\necho '<done>'\n")
        self.shell.stdin.flush()
        return self.read("shell", self.shell, start, "<done>\n")

    def follow(self, text: str) -> None:
        for language, block in re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", text):
            if language == "text":
                self.expect(block)
                continue
            assert language in ("sh", "bash"), f"a `{language}` block would go unchecked"
            self.printed = ""
            for line in block.splitlines():
                if command := re.sub(r"(^| +)# .*", "", line):
                    self.printed += self.type(self.adapt(command))

    def adapt(self, command: str) -> str:
        if command in STAND_INS:
            print(f"  $ {command}    [stood in for by: {STAND_INS[command]}]")
            return STAND_INS[command]
        print(f"  $ {command}")
        if command.endswith(" ID"):
            ids: list[str] = re.findall(r"next: subagentd merge (\w+)", self.printed)
            assert ids, f"no id was printed:\n{self.printed}"
            return command.removesuffix("ID") + ids[-1]
        return command

    def expect(self, block: str) -> None:
        for line in block.splitlines():
            parts = re.split(r" ?… ?|\b[0-9a-f]{8}\b", " ".join(line.split()))
            pattern = ".*".join(map(re.escape, parts))
            shown = (" ".join(each.split()) for each in self.printed.splitlines())
            assert any(re.fullmatch(pattern, each) for each in shown), (
                f"the page shows `{line}`, but the commands printed:\n{self.printed}"
            )


@contextmanager
def new_reader(model: str) -> Iterator[Reader]:
    with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
        yield Reader(Path(root), model, stack)


def readme(reader: Reader) -> None:
    before, after = (ROOT / "README.md").read_text().split("in one of your git repositories")
    reader.follow(before)
    reader.type(NPM_REPOSITORY)
    reader.follow(after)
    # The HTTP calls come last, and curl succeeds whatever the daemon answers.
    reader.expect('"status": "stopped",\n"delivery": "resumed",\n"status": "success"\ndone')
    assert reader.type("git show main:greet.sh; git status --short") == "echo Hello\n"


def guide(reader: Reader) -> None:
    reader.follow((ROOT / "docs/guide.md").read_text())
    assert reader.type("git ls-files; git status --short") == "README.md\ngreet.sh\ntest.sh\n"
    assert reader.type("subagentd ls -q; git worktree list | wc -l") == "1\n"


def main() -> None:
    for tool in ("bwrap", "curl", "git", "jq"):
        assert shutil.which(tool, path="/usr/bin:/bin"), f"install {tool}"
    command = [sys.executable, "-B", str(ROOT / "tests/conformance/model")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env={}, stdin=pipe, stdout=pipe, text=True) as model:
        assert model.stdout
        url = f"http://127.0.0.1:{int(model.stdout.readline())}"
        for page in (readme, guide):
            with new_reader(url) as reader:
                page(reader)
            print(f"ok: the {page.__name__}")


if __name__ == "__main__":
    main()
