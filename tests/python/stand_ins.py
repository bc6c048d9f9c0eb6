"""Telegram and Feishu, as far as their references describe the calls that the bot makes.

Each is both the platform's API and its users. It refuses what the real one refuses.
"""

import base64
import hashlib
import itertools
import json
import os
import threading
from dataclasses import dataclass, field

import requests
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from harness import PATIENCE, Server, eventually

OWNER, STRANGER = "1001", "6006"


@dataclass
class Posted:
    id: str
    chat: str
    text: str
    #: The data of each, by its label.
    buttons: dict = field(default_factory=dict)


class Chat(Server):
    """What the two have in common: the bot's messages, and faults on request."""

    def __init__(self, bot_url):
        self.bot_url, self.posted, self.numbers = bot_url, [], itertools.count(1)
        #: Sending a message that holds this text is throttled, once.
        self.throttle = None
        #: The refusal waits for this.
        self.may_refuse = threading.Event()
        self.may_refuse.set()
        super().__init__(self.answer)

    def post(self, chat, text, buttons):
        if self.throttle and self.throttle in text:
            self.throttle = None
            self.may_refuse.wait(PATIENCE)
            return None
        self.posted.append(posted := Posted(str(next(self.numbers)), chat, text, buttons))
        return posted

    def find(self, message):
        return next((it for it in self.posted if it.id == str(message)), None)

    def texts(self):
        return [it.text for it in self.posted]

    def shows(self, words):
        """Waits for a message that holds these words."""
        return eventually(words, lambda: next((it for it in self.posted if words in it.text), None))

    def asks(self):
        return eventually("buttons", lambda: next((it for it in self.posted if it.buttons), None))


class Telegram(Chat):
    name = "telegram"

    def __init__(self, bot_url):
        self.env = {"TELEGRAM_TOKEN": "123:dummy"}
        self.updates, self.notices, self.arrived = [], {}, threading.Condition()
        super().__init__(bot_url)

    def say(self, text, user=OWNER, chat="42", message=None, in_group=False):
        message = message or next(self.numbers)
        said = {"message_id": message, "from": {"id": int(user)}, "chat": {"id": int(chat)}}
        self.push({"message": {**said, "text": f"{text}@the_bot" if in_group else text}})
        return message

    def press(self, posted, data, user=OWNER):
        press = {"id": str(next(self.numbers)), "from": {"id": int(user)}, "data": data}
        message = {"message_id": int(posted.id), "chat": {"id": int(posted.chat)}}
        self.push({"callback_query": {**press, "message": message}})
        return self.notices[press["id"]]

    def push(self, update):
        with self.arrived:
            self.updates.append({"update_id": next(self.numbers), **update})
            self.arrived.notify_all()
        eventually("the bot to confirm the update", lambda: not self.updates)

    def answer(self, _method, path, _headers, body):
        def refuse(status, why, **more):
            return status, {"ok": False, "error_code": status, "description": why, **more}

        fields, result = json.loads(body), True
        text, posted = fields.get("text", ""), self.find(fields.get("message_id"))
        rows = fields.get("reply_markup", {}).get("inline_keyboard", [])
        buttons = {key["text"]: key["callback_data"] for row in rows for key in row}
        if "parse_mode" in fields or any(len(data.encode()) > 64 for data in buttons.values()):
            return refuse(400, "Bad Request")
        match path.removeprefix("/bot123:dummy/"):
            case "getUpdates":
                with self.arrived:
                    self.updates = [u for u in self.updates if u["update_id"] >= fields["offset"]]
                    self.arrived.wait_for(lambda: self.updates, fields["timeout"])
                    result = list(self.updates)
            case "answerCallbackQuery":
                self.notices[fields["callback_query_id"]] = text
            case "sendMessage" | "editMessageText" if not text.strip():
                return refuse(400, "Bad Request: message text is empty")
            case "sendMessage" | "editMessageText" if len(text.encode("utf-16-le")) > 2 * 4096:
                return refuse(400, "Bad Request: message is too long")
            case "sendMessage":
                if not (posted := self.post(str(fields["chat_id"]), text, buttons)):
                    return refuse(429, "Too Many Requests", parameters={"retry_after": 1})
                result = {"message_id": int(posted.id)}
            case "editMessageText" | "deleteMessage" if not posted:
                return refuse(400, "Bad Request: message not found")
            case "editMessageText" if (posted.text, posted.buttons) == (text, buttons):
                return refuse(400, "Bad Request: message is not modified")
            case "editMessageText":
                posted.text, posted.buttons = text, buttons
            case "deleteMessage":
                self.posted.remove(posted)
            case _:
                return refuse(404, "Not Found")
        return 200, {"ok": True, "result": result}


class Feishu(Chat):
    name = "feishu"

    def __init__(self, bot_url):
        self.env = {"FEISHU_APP_ID": "cli_a", "FEISHU_APP_SECRET": "s", "FEISHU_ENCRYPT_KEY": "key"}
        self.token = "t-first"
        super().__init__(bot_url)

    def say(self, text, user=OWNER, chat="42", message=None, in_group=False):
        message = message or f"om_{next(self.numbers)}"
        said = {"message_id": message, "chat_id": chat, "message_type": "text"}
        said["create_time"] = message.removeprefix("om_")
        said["content"] = json.dumps({"text": f"@_user_1 {text}" if in_group else text})
        if in_group:
            said["mentions"] = [{"key": "@_user_1", "name": "the bot"}]
        event = {"sender": {"sender_id": {"open_id": user}}, "message": said}
        eventually("an acknowledgement", lambda: self.push("im.message.receive_v1", event).ok)
        return message

    def press(self, posted, data, user=OWNER):
        event = {"operator": {"open_id": user}, "action": {"tag": "button", "value": data}}
        reply = self.push("card.action.trigger", event).json()
        if "card" in reply:
            assert reply["card"]["type"] == "raw"
            posted.text, posted.buttons = self.read(reply["card"]["data"])
        return reply["toast"]["content"]

    def push(self, kind, event, **faults):
        pushed = {"schema": "2.0", "header": {"event_type": kind}, "event": event}
        return self.deliver(pushed, **faults)

    def deliver(self, pushed, key="key", signed=True):
        plain, start = json.dumps(pushed).encode(), os.urandom(16)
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

    @staticmethod
    def read(card):
        assert (card["schema"], card["config"]["update_multi"]) == ("2.0", True)
        text, *buttons = card["body"]["elements"]
        assert all(it["text"]["tag"] == "plain_text" for it in [text, *buttons])
        values = {it["text"]["content"]: it["behaviors"][0]["value"] for it in buttons}
        return text["text"]["content"], values

    def answer(self, method, path, headers, body):
        fields = json.loads(body or "{}")
        if path == "/open-apis/auth/v3/tenant_access_token/internal":
            assert fields == {"app_id": "cli_a", "app_secret": "s"}
            return 200, {"code": 0, "tenant_access_token": self.token, "expire": 7200}
        if headers["Authorization"] != f"Bearer {self.token}":
            return 400, {"code": 99991663, "msg": "invalid access token"}
        if len(body) > 30_000:
            return 400, {"code": 230025, "msg": "the content reaches its limit"}
        path = path.removeprefix("/open-apis/im/v1/messages")
        if (method, path) == ("POST", "?receive_id_type=chat_id"):
            assert fields["msg_type"] == "interactive"
            posted = self.post(fields["receive_id"], *self.read(json.loads(fields["content"])))
            if not posted:
                return 400, {"code": 230020, "msg": "frequency limit"}
            return 200, {"code": 0, "data": {"message_id": f"om_{posted.id}"}}
        if not (posted := self.find(path.removeprefix("/om_"))):
            return 400, {"code": 230011, "msg": "the message is recalled"}
        if method == "PATCH":
            posted.text, posted.buttons = self.read(json.loads(fields["content"]))
        else:
            self.posted.remove(posted)
        return 200, {"code": 0}
