"""Public generators make clients of /openapi.json, and a task runs through each."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import REPOSITORY

BIN = Path(sys.executable).parent
NODE = REPOSITORY / ".tools/runtime/bin/node"
MODULES = REPOSITORY / ".tools/generators/node_modules"


@pytest.fixture
def document(daemon, tmp_path):
    (path := tmp_path / "openapi.json").write_text(json.dumps(daemon.call("/openapi.json")))
    daemon.shell("true", metadata={"from": "elsewhere"})
    return path


def test_a_generated_python_client_runs_a_task(daemon, document, tmp_path, monkeypatch):
    (config := tmp_path / "generator.yaml").write_text(
        "post_hooks: []\ncontent_type_overrides: {application/openmetrics-text: text/plain}"
    )
    options = ["--meta=none", f"--config={config}", f"--output-path={tmp_path}/made"]
    command = [BIN / "openapi-python-client", "generate", f"--path={document}", *options]
    generated = subprocess.run(command, capture_output=True, text=True, check=True)
    print(generated.stdout, generated.stderr)
    assert "WARNING" not in generated.stdout + generated.stderr

    monkeypatch.syspath_prepend(tmp_path)
    made, models = importlib.import_module("made"), importlib.import_module("made.models")

    def call(name, *path, **options):
        (module,) = tmp_path.glob(f"made/api/*/{name}.py")
        operation = importlib.import_module(f"made.api.{module.parent.name}.{name}")
        return operation.sync(*path, client=client, **options)

    with made.AuthenticatedClient(daemon.url, daemon.token) as client:
        metadata = models.Metadata.from_dict({"from": "python"})
        body = models.Start(prompt="echo hello", agent="shell", metadata=metadata)
        task = call("start", body=body, wait="1m")
        events = call("events", task.task_id).events
        listed = call("list_", metadata=["from=python"]).tasks
    assert (task.status, task.final) == (models.Status.SUCCESS, "hello\n")
    assert [it.final for it in events if isinstance(it, models.TurnEndEvent)] == ["hello\n"]
    assert [it.metadata["from"] for it in listed] == ["python"]


def test_a_generated_typescript_client_runs_a_task(daemon, document, tmp_path):
    def node(*arguments):
        done = subprocess.run([NODE, *arguments], cwd=project, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    project = shutil.copytree(Path(__file__).with_name("generated"), tmp_path / "typescript")
    (project / "node_modules").symlink_to(MODULES)
    node(MODULES / ".bin/openapi-typescript", document, "--output=schema.d.ts")
    node(MODULES / ".bin/tsc")
    printed = json.loads(node("task.js", daemon.url, daemon.token))
    assert printed == ["success", ["hello\n"], [{"from": "typescript"}]]
