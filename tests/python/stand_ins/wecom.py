"""The socket of WeCom's smart bots. Its SDK speaks only TLS."""

import base64
import hashlib
import json
import os
import ssl
import tempfile
import time
from urllib.parse import quote

import trustme
from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from harness import eventually

from .base import BROKEN, REJECTED, THROTTLED, Limit, RefusedError, StandIn
from .markup import mentions_everyone, read_markdown

BOT_ID, SECRET = "aib-dummy", "dummy"
CODES = {THROTTLED: 846607, BROKEN: -1, REJECTED: 40008}
STREAM_SECONDS = 6 * 60


class WeCom(StandIn):
    name = "wecom"
    limits = (Limit(30, 60), Limit(1000, 3600))
    has_threads = redelivers = has_code_editor = False

    def __init__(self):
        self._authority = trustme.CA()
        self._ca_file = tempfile.NamedTemporaryFile(suffix=".pem")  # noqa: SIM115
        self._authority.cert_pem.write_to_path(self._ca_file.name)
        self._rooms, self._requests, self._streams, self._cards, self._names = {}, {}, {}, {}, {}
        self._subscriber = None
        super().__init__()

    def close(self):
        super().close()
        self._ca_file.close()

    def tls(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert("127.0.0.1").configure_cert(context)
        return context

    def settings(self):
        api = f"wss://{self.host}"
        return {"bot_id": BOT_ID, "secret": SECRET, "api": api, "ca_file": self._ca_file.name}

    def routes(self):
        return [web.get("/", self.socket), web.get("/files/{key}", self.download)]

    @property
    def is_connected(self):
        return super().is_connected and self._subscriber and not self._subscriber.closed

    def deliver(self, payload, said=None):
        """What is written while the bot is away is lost, so these users wait for it."""
        eventually("the bot to connect", lambda: self.is_connected)
        return super().deliver(payload, said)

    def evict(self):
        body = {"msgtype": "event", "event": {"eventtype": "disconnected_event"}}
        self.deliver({"cmd": "aibot_event_callback", "headers": {"req_id": "evict"}, "body": body})

    def message(self, said):
        body = self._content(said) | ({"quote": self._content(said.quote)} if said.quote else {})
        # In a group the bot is sent only what mentions it.
        if said.room.group and not said.mentions_bot:
            return None
        return self._callback("aibot_msg_callback", said.id, said.room, said.user, body)

    def _content(self, said):
        kind = "voice" if said.is_voice else "text"
        text = {"msgtype": kind, kind: {"content": "@Bot " * said.mentions_bot + said.text}}
        if not said.file:
            return text
        (name, content), key = said.file, os.urandom(32)
        short = 32 - len(content) % 32
        cipher = Cipher(algorithms.AES(key), modes.CBC(key[:16])).encryptor()
        self._names[blob := self.keep(cipher.update(content + bytes([short]) * short))] = name
        kind = "image" if said.has_picture else "file"
        link = {"url": f"{self.url}/files/{blob}", "aeskey": base64.b64encode(key).decode()}
        file = {"msgtype": kind, kind: link}
        return {"msgtype": "mixed", "mixed": {"msg_item": [text, file]}} if said.text else file

    def pressing(self, shown, data, user):
        card = next(name for name, it in self._cards.items() if it.id == shown.id)
        event = {"eventtype": "template_card_event"}
        event["template_card_event"] = {"event_key": data, "task_id": card}
        body = {"msgtype": "event", "event": event}
        return self._callback("aibot_event_callback", self.number(), shown.room, user, body)

    def _callback(self, command, number, room, user, body):
        self._rooms[room.name] = self._requests[f"request{number}"] = room
        where = {"chattype": "group", "chatid": room.name} if room.group else {"chattype": "single"}
        body = {"msgid": f"message{number}", "from": {"userid": user}, **where, **body}
        return {"cmd": command, "headers": {"req_id": f"request{number}"}, "body": body}

    async def download(self, request):
        key = request.match_info["key"]
        name = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(self._names[key])}"}
        return web.Response(body=self.blobs[key], headers=name)

    async def socket(self, request):
        async def hear(socket, data):
            frame, reply = json.loads(data), {"errcode": 0, "errmsg": "ok"}
            try:
                reply["body"] = await self._answer(socket, frame)
            except RefusedError as refused:
                reply = {"errcode": CODES[refused.how], "errmsg": refused.how}
            await socket.send_json({"headers": frame["headers"], **reply})

        async def push(socket, number):
            (delivery := self.deliveries[number]).is_acknowledged = True
            if delivery.payload:
                await socket.send_json(delivery.payload)

        return await self.converse(request, hear, push)

    async def _answer(self, socket, frame):
        body, request = frame.get("body"), frame["headers"]["req_id"]
        match frame["cmd"]:
            case "aibot_subscribe":
                if body != {"bot_id": BOT_ID, "secret": SECRET}:
                    raise RefusedError(REJECTED)
                self._subscriber = socket
            case "aibot_send_msg":
                await self.unless_stalled(self._send(body))
            case "aibot_respond_msg":
                self._stream(self._requests[request], body["stream"])
            case "aibot_respond_update_msg":
                self.require(request in self._requests, "a card changes only after a press")
                card = body["template_card"]
                shown = self._cards[card["task_id"]]
                shown.text, shown.buttons = card["main_title"]["title"], {}
            case "aibot_upload_media_init":
                self.require(body["total_chunks"] <= 100, "a file has too many chunks")
                self._names[key := self.keep(b"")] = body
                return {"upload_id": key}
            case "aibot_upload_media_chunk":
                chunk = base64.b64decode(body["base64_data"])
                self.require(len(chunk) <= 512 * 1024, "a chunk is too large")
                self.blobs[body["upload_id"]] += chunk
            case "aibot_upload_media_finish":
                key = body["upload_id"]
                self.require(
                    hashlib.md5(self.blobs[key]).hexdigest() == self._names[key]["md5"], "md5"
                )
                return {"media_id": key}
            case other:
                self.require(other == "ping", f"there is no command {other}")
        return {}

    def _send(self, body):
        self.require(body["chatid"] in self._rooms, "nobody has written there")
        room, content = self._rooms[body["chatid"]], body[body["msgtype"]]
        if body["msgtype"] == "markdown":
            return self.show(room, self._read(content))
        if body["msgtype"] != "template_card":
            key = content["media_id"]
            return self.show(room, file=(self._names[key]["filename"], self.blobs[key]))
        buttons = {it["text"]: it["key"] for it in content["button_list"]}
        self.require(len(buttons) <= 6, "a card has too many buttons")
        self.require(content["task_id"] not in self._cards, "a card's id is used again")
        shown = self.show(room, content["main_title"]["title"], buttons)
        return self._cards.setdefault(content["task_id"], shown)

    def _stream(self, room, stream):
        shown, ends = self._streams.get(stream["id"], (None, time.time() + STREAM_SECONDS))
        if time.time() > ends:
            raise RefusedError(REJECTED)
        if shown:
            self.change(shown, self._read(stream))
        else:
            shown = self.show(room, self._read(stream))
        self._streams[stream["id"]] = shown, 0 if stream["finish"] else ends

    def _read(self, content):
        source = content["content"]
        self.require(len(source.encode()) <= 20_480, "a message is too long")
        self.require(not mentions_everyone(source), "a message mentions everyone")
        return read_markdown(source)
