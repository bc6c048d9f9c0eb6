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
QUICK, SLOW = ("claude", "codex"), ("qwen", "opencode", "gemini", "vibe")


def turn(lab: Lab) -> Iterator[Line]:
    """Six real CLIs answer one word, from the scripted model of the conformance suite. A start with
    `wait`, until the task has finished, takes turns with the same in `auto`, and with the CLI's own
    one-shot mode, such as `claude --print`, in the same home and directory. The median of 15 for
    Claude Code and Codex, and of 5 for the others, which take seconds; each after one to warm up.
    """
    command, pipe = [sys.executable, "-B", str(CONFORMANCE / "model")], subprocess.PIPE
    # The model leaves when its stdin is closed.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env={}) as model:
        assert model.stdout
        url = f"http://127.0.0.1:{int(model.stdout.readline())}"
        for cli in (*QUICK, *SLOW):
            ours, headless = _set_up(lab, cli, url)
            with ours:
                ways = [partial(_through, ours, mode) for mode in ("edit", "auto")]
                ways.append(partial(_direct, ours, headless))
                timed = [partial(milliseconds, way) for way in ways]
                medians(1, *timed)
                samples = lab.sizes.samples // (2 if cli in QUICK else 6)
                *through, direct = medians(max(samples, 1), *timed)
            for figure, mode in zip(through, ("", " in `auto`"), strict=True):
                verdict = compare(figure, "≤", 1.1, direct, "running it directly")
                yield Line(f"One turn of `{cli}`{mode}, ms", {OURS: figure}, verdict)


def _set_up(lab: Lab, cli: str, url: str) -> tuple[Subagentd, list[str]]:
    """With the command that has the CLI answer by itself."""
    if not (TOOLS / "bin" / cli).exists():
        raise BenchError(f"{cli} is not installed; run tests/conformance/install")
    ours = Subagentd(lab, cli)
    text = (CONFORMANCE / f"clis/{cli}.toml").read_text()
    text = text.replace("{chatty}", "false")
    sets = tomllib.loads(text.replace("{url}", url).replace("{root}", str(ours.root)))
    settings, headless = sets["base"], sets.get("headless", {})
    ours.env |= {**settings.get("env", {}), "PATH": f"{TOOLS / 'bin'}:/usr/bin:/bin"}
    for name, content in (settings.get("files", {}) | headless.get("files", {})).items():
        (ours.root / name).parent.mkdir(parents=True, exist_ok=True)
        (ours.root / name).write_text(content)
    return ours, [word.replace("{prompt}", PROMPT) for word in settings["ways"]["headless"]]


def _through(ours: Subagentd, mode: str) -> None:
    ours.options["mode"] = mode
    task = ours.post(PROMPT, f"?wait={PATIENCE}")
    if (task["status"], task["final"]) != ("success", ANSWER):
        raise BenchError(f"{ours.agent} did not answer through the daemon: {task}")


def _direct(ours: Subagentd, headless: list[str]) -> None:
    ended = subprocess.run(
        [TOOLS / "bin" / ours.agent, *headless[1:]],
        stdin=subprocess.DEVNULL,
        env=ours.env,
        cwd=ours.project,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    # OpenCode puts the prompt in quotes, and the model then repeats it.
    if ended.returncode or ANSWER not in ended.stdout:
        raise BenchError(f"{ours.agent} did not answer: {ended.stdout}{ended.stderr}")
