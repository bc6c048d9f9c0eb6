"""The whole job on the real Claude Code, in the sandbox, with a scripted model."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import rig
from harness import REPOSITORY, Daemon

# What it prints is the model's script for the repair.
CHECK = r"test -e fixed || { printf 'RUN: touch fixed\nSAY: The test passes now.\n'; false; }"


@pytest.fixture
def model():
    command = [sys.executable, "-B", REPOSITORY / "tests/conformance/model"]
    with subprocess.Popen(command, env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as model:
        yield f"http://127.0.0.1:{int(model.stdout.readline())}"


@pytest.fixture
def daemon(model):
    # The sandbox has a /tmp of its own.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        root = Path(name)
        rig.make_repository(root / "project")
        rig.commit(root / "project", "check", CHECK)
        env = {
            "PATH": f"{(REPOSITORY / '.tools/bin').resolve()}:/usr/bin:/bin",
            "ANTHROPIC_BASE_URL": model,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        with Daemon(root, keep=["claude"], env=env) as daemon:
            daemon.cli("project", "add", daemon.project, "--name", "app", "--check", "bash check")
            yield daemon


def test_a_message_becomes_a_commit_with_one_press(daemon, chat):
    with closing(rig.Gateway(daemon, chat)) as gateway:
        gateway.launch()
        outside = daemon.root / "outside"
        chat.say(f"fix the failing test\nRUN: touch tried {outside}\nSAY: I have tried.")
        end = chat.shows("Changed files: 2")
        for words in ("The test passes now.", "Done", "Check: passed (run 2)", "Cost: $"):
            assert words in end.text
        assert "The check has failed" in chat.texts("I have tried.")[-1]
        chat.press(chat.offers("Merge"), "Merge")
        chat.shows("Merged into main")

    (task,) = daemon.tasks()
    assert (task["agent"], task["sandboxed"], daemon.events(task, "request")) == (
        "claude",
        True,
        [],
    )
    assert not outside.exists()
    assert rig.git(daemon.project, "ls-files").split() == ["README", "check", "fixed", "tried"]
    assert rig.git(daemon.project, "log", "-1", "--format=%s").startswith("fix the failing test")
    assert rig.git(daemon.project, "status", "--short") == ""


@pytest.mark.only("telegram")
def test_a_sandboxed_token_lists_models_and_races(daemon, chat):
    limits = ["--project", "app", "--sandboxed", "--daily-cost", "20"]
    rig.commit(daemon.project, "fixed", "")
    with closing(rig.Gateway(daemon, chat)) as gateway:
        gateway.config["daemon"] = {"token": daemon.cli("token", "create", "chat", *limits)}
        gateway.launch()
        chat.reply_to("/model", "picks one")
        chat.reply_to("/race claude,claude try\nRUN: touch tried", "Changed files")
        chat.reply_to("/merge", "Merged into main")
    assert (daemon.project / "tried").exists()
