"""Setting the gateway up, checking it and running it, as its operator does."""

import json
import re
import socket
import subprocess
import tomllib
from contextlib import ExitStack, closing

import pytest
import stand_ins
from harness import PATIENCE, eventually
from rig import PROGRAM, Gateway
from stand_ins import ADMIN, STRANGER

once = pytest.mark.only("telegram")
PASTED = {"telegram": ["token"], "slack": ["bot_token", "app_token"], "wecom": ["bot_id", "secret"]}


def checks(gateway):
    done = gateway.run("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ready"])
    return {it["name"]: it for it in report["checks"]}


def test_one_gateway_serves_all_platforms(daemon):
    with ExitStack() as stack:
        chats = [stack.enter_context(closing(kind())) for kind in stand_ins.ALL]
        gateway = stack.enter_context(closing(Gateway(daemon, *chats))).launch()
        for chat in chats:
            chat.say(f"SAY hello {chat.name}")
        for chat in chats:
            chat.shows(f"hello {chat.name}")
        assert all(it["ok"] for it in checks(gateway).values())


def test_setup_writes_a_config_that_works(unlaunched, chat):
    gateway, settings = unlaunched, chat.settings()
    gateway.path.parent.mkdir(parents=True)
    kept = {key: settings[key] for key in settings.keys() & {"ca_file", "cdn"}}
    lines = [
        "# Mine.",
        'project = "app"',
        f"[{chat.name}]",
        *(f"{k} = '{v}'" for k, v in kept.items()),
    ]
    gateway.path.write_text("\n".join(lines))
    screen = gateway.home / "screen"
    command = [PROGRAM, "setup", chat.name.title(), "--api", settings["api"]]
    with (
        screen.open("w") as out,
        subprocess.Popen(command, env=gateway.env, stdin=subprocess.PIPE, stdout=out) as setup,
    ):
        pasted = [f" {settings[key]} \r" for key in PASTED.get(chat.name, [])]
        setup.stdin.write("\n".join([*(pasted or ["41", "42"]), ""]).encode())
        setup.stdin.close()
        if chat.name in PASTED:
            code = eventually("a code", lambda: re.search(r"code: (\d+)", screen.read_text()))[1]
            chat.say("12345678", user=STRANGER)
            chat.say(f"/start {code}" if chat.name == "telegram" else code)
        else:
            eventually("a QR code", lambda: "█" in screen.read_text())
            chat.is_scanned = True
        assert setup.wait(PATIENCE) == 0
    written = gateway.path.read_text()
    assert written.startswith("# Mine.")
    assert tomllib.loads(written)[chat.name] == {**settings, "admins": [ADMIN]}
    assert gateway.path.stat().st_mode & 0o777 == 0o600
    gateway.write_config = lambda: None
    gateway.launch()
    chat.reply_to("SAY hello", "Cost")
    assert not chat.texts("heard")


def test_wrong_credentials_are_named_and_never_shown(unlaunched, chat):
    key = next(it for it in reversed(chat.settings()) if re.search("token|secret", it))
    unlaunched.config[chat.name][key] = "1:wrong-credential"
    unlaunched.write_config()
    finding = checks(unlaunched)[chat.name]
    assert (finding["ok"], f"setup {chat.name}" in finding["hint"]) == (False, True)
    assert re.search("rejects|expired", finding["detail"])
    # WeChat's own client waits an hour and tries again.
    if chat.name != "wechat":
        done = unlaunched.run()
        assert (done.returncode, "rejects" in done.stderr) == (78, True)
        assert "wrong-credential" not in done.stderr


@once
def test_the_doctor_finds_a_wrong_project_and_no_users(unlaunched, chat):
    unlaunched.config["project"] = "ap"
    unlaunched.config["telegram"] |= {"admins": [], "users": []}
    unlaunched.write_config()
    failed = [name for name, it in checks(unlaunched).items() if not it["ok"]]
    assert failed == ["project", "telegram users"]


@once
def test_a_narrow_token_does_the_whole_job(unlaunched, daemon, chat):
    token = daemon.cli("token", "create", "chat", "--project", "app", "--daily-cost", "20")
    unlaunched.config["daemon"] = {"token": token}
    assert all(it["ok"] for it in checks(unlaunched.launch()).values())
    chat.reply_to("RUN echo >made", "Cost")
    chat.reply_to("/merge", "Merged into main")
    chat.reply_to("/project notes", "There is no notes")
    assert [task["owner"] for task in daemon.tasks()] == ["chat"]


@once
def test_a_second_gateway_is_refused(gateway, chat):
    done = gateway.run()
    assert (done.returncode, "another gateway is running" in done.stderr) == (1, True)


@once
def test_service_install_writes_a_unit_whose_command_tells_systemd(unlaunched, chat, tmp_path):
    unlaunched.write_config()
    assert unlaunched.run("service", "install").returncode == 0
    unit = unlaunched.home / ".config/systemd/user/subagentd-chat.service"
    verify = ["systemd-analyze", "verify", "--man=no", unit]
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")

    command = re.search(r"ExecStart=(.*)", unit.read_text())[1]
    unlaunched.command = lambda: ["/bin/sh", "-c", f"exec {command}"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path.name}")
        unlaunched.env["NOTIFY_SOCKET"] = f"@{tmp_path.name}"
        unlaunched.launch()
        assert manager.recv(100) == b"READY=1"
