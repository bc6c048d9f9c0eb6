"""`python -m chatbot`: its flags and variables, Feishu's callback, and tasks with webhooks."""

import base64
import hashlib
import hmac
import json
import os
import sys
from contextlib import closing

import pytest
import requests
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from harness import PATIENCE, REPOSITORY, eventually, free_port
from rig import Gateway
from stand_ins import ADMIN, STRANGER, Feishu, Room, Telegram
from stand_ins.base import Shown


class PushingFeishu(Feishu):
    """Pushes its events to an address, encrypted and signed."""

    def settings(self):
        return {**super().settings(), "encrypt_key": "key"}

    def deliver(self, payload, said=None):
        assert self.push(payload).ok

    def push(self, payload, key="key", signed=True):
        plain, start = json.dumps(payload).encode(), os.urandom(16)
        short = 16 - len(plain) % 16
        aes = algorithms.AES(hashlib.sha256(key.encode()).digest())
        sealed = Cipher(aes, modes.CBC(start)).encryptor().update(plain + bytes([short]) * short)
        body = json.dumps({"encrypt": base64.b64encode(start + sealed).decode()})
        headers = {
            "X-Lark-Request-Timestamp": "1700000000",
            "X-Lark-Request-Nonce": "nonce",
            "X-Lark-Signature": hashlib.sha256(f"1700000000nonce{key}{body}".encode()).hexdigest(),
        }
        url = f"{self.bot_url}/feishu"
        return requests.post(url, body, headers=headers if signed else {}, timeout=PATIENCE)


class Bot(Gateway):
    """Runs with a token as narrow as the manual advises."""

    def __init__(self, daemon, chat):
        super().__init__(daemon, chat)
        self.port = free_port()
        self.url = chat.bot_url = f"http://127.0.0.1:{self.port}"
        limits = ["--root", daemon.project, "--webhook", self.url]
        self.token = daemon.cli("token", "create", "bot", *limits)
        self.env = {
            "HOME": str(self.home),
            "PYTHONPATH": str(REPOSITORY / "examples"),
            "SUBAGENTD_URL": daemon.url,
            "SUBAGENTD_TOKEN": self.token,
            **{f"{chat.name}_{key}".upper(): value for key, value in chat.settings().items()},
        }

    def command(self):
        (chat,) = self.chats
        options = {"allow": ADMIN, "cwd": self.daemon.project, "agent": "shell", "mode": "ask"}
        options |= {"port": self.port, "progress": "50ms", "api": chat.url}
        flags = [f"--{name}={value}" for name, value in options.items()]
        return [sys.executable, "-m", "chatbot", chat.name, *flags]


@pytest.fixture(params=[Telegram, PushingFeishu])
def platform(request):
    with closing(request.param()) as platform:
        yield platform


@pytest.fixture
def bot(daemon, platform):
    with closing(Bot(daemon, platform)) as bot:
        yield bot


def test_it_works_in_place_for_those_whom_it_allows(bot, daemon, platform):
    bot.launch()
    platform.say("echo stranger >file", user=STRANGER)
    platform.say("echo '<b>*made*</b>' >file; cat file")
    platform.press(platform.offers("Allow"), "Allow")
    assert "<b>*made*</b>" in platform.shows("Changed files").text
    assert (daemon.project / "file").read_text() == "<b>*made*</b>\n"
    platform.reply_to("/new", "afresh")
    assert [task["owner"] for task in daemon.tasks()] == ["bot"]


def test_a_task_that_reports_by_webhook_is_taken_over(bot, daemon, platform):
    chat = ADMIN if platform.name == "telegram" else f"oc_{ADMIN}"
    key = hmac.digest(bot.token.encode(), b"webhook", "sha256")
    body = {"message": "echo ear''lier >file; cat file", "agent": "shell", "mode": "ask"}
    body |= {"cwd": str(daemon.project), "metadata": {"chat": chat, "progress": "1", "order": 1}}
    body["webhook"] = {
        "url": f"{bot.url}/hook",
        "secret": f"whsec_{base64.b64encode(key).decode()}",
    }
    url = f"{daemon.url}/v1/conversations/{platform.name}:{chat}/messages?wait=1m"
    task = requests.post(url, json=body, headers={"Authorization": f"Bearer {bot.token}"}).json()

    bot.launch()
    platform.offers("Allow")
    data = f"{task['task_id']}:{task['requests'][0]['request_id']}:0"
    buttons = {"Allow": data if platform.name == "telegram" else {"data": data}}
    platform.press(Shown(0, Room(ADMIN), buttons=buttons), "Allow")
    platform.shows("earlier")
    platform.say("echo later")
    eventually("the same task to go on", lambda: daemon.tasks()[0]["turn"] == 2)
    assert requests.post(f"{bot.url}/hook", "{}", timeout=PATIENCE).status_code == 401


@pytest.mark.parametrize("platform", [PushingFeishu], indirect=True)
def test_feishu_can_check_the_address_and_unsigned_events_are_refused(bot, platform):
    bot.launch()
    check = {"type": "url_verification", "challenge": "abc"}
    assert platform.push(check, signed=False).json() == {"challenge": "abc"}
    assert platform.push(check, key="another").status_code == 401
    assert platform.push({"header": {}}, signed=False).status_code == 401
