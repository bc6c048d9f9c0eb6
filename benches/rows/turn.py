"""What the daemon adds to a real CLI's turn."""

import subprocess
import sys
import tomllib
from collections.abc import Iterator
from functools import partial

from ..lab import PATIENCE, REPOSITORY, TOOLS, BenchError, Lab, medians, milliseconds
from ..supervisors import Subagentd
from ..table import Line, compare
from .common import OURS

CONFORMANCE = REPOSITORY / "tests/conformance"
PROMPT, ANSWER = "SAY: pong", "pong"
DIRECT = {"claude": ["--print"], "codex": ["exec", "--skip-git-repo-check"]}


def turn(lab: Lab) -> Iterator[Line]:
    """Real Claude Code and Codex answer one word, from the scripted model of the conformance
    suite. A start with `wait`, until the task has finished, takes turns with `claude --print` or
    `codex exec`, in the same home and directory. The median of 30, after one to warm up.
    """
    command, pipe = [sys.executable, "-B", str(CONFORMANCE / "model")], subprocess.PIPE
    # The model leaves when its stdin is closed.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env={}) as model:
        assert model.stdout
        url = f"http://127.0.0.1:{int(model.stdout.readline())}"
        for cli in DIRECT:
            with _set_up(lab, cli, url) as ours:
                ways = [partial(milliseconds, partial(way, ours)) for way in (_through, _direct)]
                medians(1, *ways)
                through, direct = medians(lab.sizes.samples, *ways)
            verdict = compare(through, "≤", 1.1, direct, "running it directly")
            yield Line(f"One turn of `{cli}`, ms", {OURS: through}, verdict)


def _set_up(lab: Lab, cli: str, url: str) -> Subagentd:
    if not (TOOLS / "bin" / cli).exists():
        raise BenchError(f"{cli} is not installed; run tests/conformance/install")
    ours = Subagentd(lab, cli)
    text = (CONFORMANCE / f"clis/{cli}.toml").read_text()
    text = text.replace("{chatty}", "false")
    settings = tomllib.loads(text.replace("{url}", url).replace("{root}", str(ours.root)))["base"]
    ours.env |= {**settings["env"], "PATH": f"{TOOLS / 'bin'}:{ours.env['PATH']}"}
    for name, content in settings.get("files", {}).items():
        (ours.root / name).parent.mkdir(exist_ok=True)
        (ours.root / name).write_text(content)
    return ours


def _through(ours: Subagentd) -> None:
    task = ours.post(PROMPT, f"?wait={PATIENCE}")
    if (task["status"], task["final"]) != ("success", ANSWER):
        raise BenchError(f"{ours.agent} did not answer through the daemon: {task}")


def _direct(ours: Subagentd) -> None:
    ended = subprocess.run(
        [TOOLS / "bin" / ours.agent, *DIRECT[ours.agent]],
        input=PROMPT,
        env=ours.env,
        cwd=ours.project,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    if (ended.returncode, ended.stdout.strip()) != (0, ANSWER):
        raise BenchError(f"{ours.agent} did not answer: {ended.stdout}{ended.stderr}")
