"""WeChat's iLink, as Tencent's own client speaks it."""

import base64
import hashlib
import os
import re

from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from .base import ADMIN, BROKEN, REJECTED, THROTTLED, RefusedError, Room, StandIn
from .markup import mentions_everyone, read_markdown, utf16_length

TOKEN = "dummy"
HEADERS = ("AuthorizationType", "X-WECHAT-UIN", "iLink-App-Id", "iLink-App-ClientVersion")
SENDS = 10
POLL_SECONDS = 1
#: Ids have 64 bits, more than a float holds.
FIRST_ID = 2**63


class WeChat(StandIn):
    name = "wechat"
    has_groups = has_threads = has_buttons = edits_progress = has_code_editor = False

    def __init__(self):
        #: By user: the newest context token, and the sends that it has left.
        self.contexts, self.sends_left = {}, {}
        self.typing, self.is_scanned, self._codes, self._slots = 0, False, 0, {}
        super().__init__()

    def settings(self):
        return {"token": TOKEN, "api": self.url, "cdn": f"{self.url}/cdn"}

    def routes(self):
        return [
            web.post("/ilink/bot/get_bot_qrcode", self.code),
            web.get("/ilink/bot/get_qrcode_status", self.code_status),
            web.post("/ilink/bot/{call:.+}", self.call),
            web.post("/cdn/upload", self.upload),
            web.get("/cdn/download", self.download),
        ]

    def refusal(self, how):
        return {
            THROTTLED: web.Response(status=429),
            BROKEN: web.json_response({"ret": -1, "errmsg": "system error"}),
            REJECTED: web.json_response({"ret": -3, "errmsg": "invalid argument"}),
            "spent": web.json_response({"ret": -2}),
        }[how]

    def message(self, said):
        kind, name = (3, "voice_item") if said.is_voice else (1, "text_item")
        items = [{"type": kind, name: {"text": said.text}}] if said.text else []
        if said.quote:
            items[0]["ref_msg"] = {"svr_id": str(FIRST_ID + said.quote.id)}
        if said.file:
            items.append(self._item(said))
        self.contexts[said.user], self.sends_left[said.user] = f"context{said.id}", SENDS
        return {
            "message_id": FIRST_ID + said.id,
            "message_type": 1,
            "from_user_id": said.user,
            "create_time_ms": int(said.time * 1000),
            "context_token": self.contexts[said.user],
            "item_list": items,
        }

    def _item(self, said):
        (name, content), key = said.file, os.urandom(16)
        short = 16 - len(content) % 16
        sealed = _cipher(key).encryptor().update(content + bytes([short]) * short)
        # A picture's key is spelled as it is, and a file's in hex.
        spelled = base64.b64encode(key if said.has_picture else key.hex().encode()).decode()
        media = {"encrypt_query_param": self.keep(sealed), "aes_key": spelled}
        if said.has_picture:
            return {"type": 2, "image_item": {"media": media}}
        about = {"media": media, "file_name": name, "len": str(len(content))}
        return {"type": 4, "file_item": about}

    async def code(self, _):
        self._codes += 1
        return web.json_response(
            {"qrcode": str(self._codes), "qrcode_img_content": f"{self.url}/q/{self._codes}"}
        )

    async def code_status(self, request):
        """The first code expires, and the second needs the number that the phone shows."""
        if request.query["qrcode"] == "1":
            reply = {"status": "expired"}
        elif not self.is_scanned:
            reply = {"status": "wait"}
        elif request.query.get("verify_code") != "42":
            reply = {"status": "need_verifycode"}
        else:
            reply = {"status": "confirmed", "bot_token": TOKEN, "ilink_user_id": ADMIN}
            reply["baseurl"] = self.url
        return web.json_response(reply)

    async def upload(self, request):
        slot, sealed = self._slots[request.query["filekey"]], await request.read()
        content = _open(sealed, bytes.fromhex(slot["aeskey"]))
        told = slot["filesize"], slot["rawsize"], slot["rawfilemd5"]
        self.require(
            told == (len(sealed), len(content), hashlib.md5(content).hexdigest()), "upload"
        )
        return web.Response(headers={"x-encrypted-param": self.keep(sealed)})

    async def download(self, request):
        return web.Response(body=self.blobs[request.query["encrypted_query_param"]])

    async def call(self, request):
        fields, reply = await request.json(), {}
        self.require(all(it in request.headers for it in HEADERS), "a header is missing")
        self.require("channel_version" in fields["base_info"], "the version is missing")
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.json_response({"errcode": -14, "errmsg": "session timeout"})
        match request.match_info["call"]:
            case "getupdates":
                reply = await self._updates(request, fields["get_updates_buf"])
            case "sendmessage":
                shown = self._send(fields["msg"])
                await self.unless_stalled(shown)
                reply = {"message_id": FIRST_ID + shown.id}
            case "getuploadurl":
                self._slots[fields["filekey"]], reply = fields, {"upload_param": "slot"}
            case "getconfig":
                reply = {"typing_ticket": "ticket"}
            case "sendtyping":
                self.typing += 1
            case other:
                self.require(other == "msg/notifystart", f"there is no call {other}")
        return web.json_response({"ret": 0, **reply})

    async def _updates(self, request, cursor):
        # The least that it may do: what a cursor has confirmed never comes again.
        def waiting():
            return [it.payload for it in self.deliveries if not it.is_acknowledged]

        for delivery in self.deliveries[: int(cursor or 0)]:
            delivery.is_acknowledged = True
        messages = await self.poll(request, POLL_SECONDS, waiting)
        return {"msgs": messages, "get_updates_buf": str(len(self.deliveries))}

    def _send(self, message):
        user, (item,) = message["to_user_id"], message["item_list"]
        self.require(message["context_token"].startswith("context"), "there is no context")
        if not self.sends_left[user]:
            self.hurried.append("a send beyond the allowance")
            raise RefusedError("spent")
        if item["type"] == 1:
            source = item["text_item"]["text"]
            self.require(utf16_length(source) <= 4000, "a message is too long")
            self.require(not mentions_everyone(source), "a message mentions everyone")
            text = read_markdown(source)
            hints = re.findall(r"^Reply (.+) for: (.+)$", text, re.MULTILINE)
            shown = self.show(Room(user), text, {label: typed for typed, label in hints})
        else:
            about = item.get("file_item") or item["image_item"]
            key = bytes.fromhex(base64.b64decode(about["media"]["aes_key"]).decode())
            content = _open(self.blobs[about["media"]["encrypt_query_param"]], key)
            shown = self.show(Room(user), file=(about.get("file_name", "image.png"), content))
        self.sends_left[user] -= 1
        return shown


def _cipher(key):
    return Cipher(algorithms.AES(key), modes.ECB())


def _open(sealed, key):
    padded = _cipher(key).decryptor().update(sealed)
    return padded[: -padded[-1]]
