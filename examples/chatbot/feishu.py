"""Feishu and Lark. Events are pushed to /feishu, encrypted and signed with the app's Encrypt Key.

Every message is a card: plain text can be edited only a few times, and cannot carry buttons.
"""

import asyncio
import base64
import hashlib
import hmac
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import aiohttp
from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from .chat import BusyError, Button, Listener, Message, RejectedError
from .daemon import Json

log = logging.getLogger(__name__)

# Feishu delivers an event again unless it is acknowledged within 3 s.
ACKNOWLEDGE_SECONDS = 2.5
RETRY_SECONDS = 2
THROTTLED = (230020, 99991400)
STALE_TOKEN = 99991663


@dataclass
class Feishu:
    http: aiohttp.ClientSession
    api: str
    app_id: str
    app_secret: str
    encrypt_key: str
    name: str = "feishu"
    # A request may have 30 KB, and escaping twice makes up to seven bytes of one.
    message_bytes: int = 4000
    token: str = ""
    token_expires: float = 0
    handling: set[asyncio.Task[bool]] = field(default_factory=set)

    async def request(self, method: str, path: str, body: Json | None, token: str = "") -> Json:
        url = f"{self.api}/open-apis{path}"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            async with self.http.request(method, url, json=body, headers=headers) as r:
                reply: Json = await r.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BusyError(f"Feishu cannot be reached ({error})") from error
        if reply["code"] == 0:
            return reply
        if reply["code"] == STALE_TOKEN:
            self.token_expires = 0
        passing = r.status >= 500 or reply["code"] in (*THROTTLED, STALE_TOKEN)
        raise (BusyError if passing else RejectedError)(f"Feishu refused {path}: {reply['msg']}")

    async def sign_in(self) -> str:
        if time.time() >= self.token_expires:
            app = {"app_id": self.app_id, "app_secret": self.app_secret}
            granted = await self.request("POST", "/auth/v3/tenant_access_token/internal", app)
            self.token = granted["tenant_access_token"]
            self.token_expires = time.time() + granted["expire"] - 60
        return self.token

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self.request(method, f"/im/v1/messages{path}", body, await self.sign_in())

    def routes(self, listener: Listener) -> list[web.RouteDef]:
        return [web.post("/feishu", partial(self.receive, listener))]

    async def run(self, listener: Listener) -> None:
        # Wrong credentials should show now, not at the first message.
        await self.sign_in()
        await asyncio.Event().wait()

    async def receive(self, listener: Listener, request: web.Request) -> web.Response:
        body = await request.read()
        pushed = self.decrypt(body)
        # The check of the address is the one event that comes unsigned.
        if pushed.get("type") == "url_verification":
            return web.json_response({"challenge": pushed["challenge"]})
        if not pushed or not self.is_signed(request, body):
            return web.Response(status=401)
        kind, event = pushed["header"]["event_type"], pushed["event"]
        if kind == "card.action.trigger":
            return web.json_response(await _press(listener, event))
        if kind == "im.message.receive_v1" and event["message"]["message_type"] == "text":
            # Acknowledge late, so that a failure brings the event back, but not too late.
            acknowledged = asyncio.Event()
            work = asyncio.create_task(_handle(listener, _message(event), acknowledged))
            self.handling.add(work)
            work.add_done_callback(self.handling.discard)
            await asyncio.wait([work], timeout=ACKNOWLEDGE_SECONDS)
            if work.done() and not work.result():
                return web.json_response({}, status=503)
            acknowledged.set()
        return web.json_response({})

    def is_signed(self, request: web.Request, body: bytes) -> bool:
        timestamp, nonce, signature = (
            request.headers.get(f"X-Lark-{name}", "").encode(errors="replace")
            for name in ("Request-Timestamp", "Request-Nonce", "Signature")
        )
        expected = hashlib.sha256(timestamp + nonce + self.encrypt_key.encode() + body)
        return hmac.compare_digest(signature, expected.hexdigest().encode())

    def decrypt(self, body: bytes) -> Json:
        """Empty whatever is wrong, so that a reply tells nothing about the key."""
        key = algorithms.AES(hashlib.sha256(self.encrypt_key.encode()).digest())
        try:
            sealed = base64.b64decode(json.loads(body)["encrypt"])
            cipher, padding = Cipher(key, modes.CBC(sealed[:16])).decryptor(), PKCS7(128).unpadder()
            padded = cipher.update(sealed[16:]) + cipher.finalize()
            return dict(json.loads(padding.update(padded) + padding.finalize()))
        except (ValueError, KeyError, TypeError):
            return {}

    async def send(self, chat: str, text: str, buttons: Sequence[Button] = ()) -> str:
        card = json.dumps(_card(text, buttons))
        body = {"receive_id": chat, "msg_type": "interactive", "content": card}
        return str(
            (await self.call("POST", "?receive_id_type=chat_id", body))["data"]["message_id"]
        )

    async def edit(self, chat: str, message: str, text: str) -> None:
        await self.call("PATCH", f"/{message}", {"content": json.dumps(_card(text))})

    async def delete(self, chat: str, message: str) -> None:
        await self.call("DELETE", f"/{message}")


async def _handle(listener: Listener, message: Message, acknowledged: asyncio.Event) -> bool:
    """False if Feishu should deliver it again. Once it is acknowledged, retrying is up to us."""
    while True:
        try:
            await listener.on_message(message)
        except RejectedError as error:
            log.warning("%s", error)
        except BusyError as error:
            log.warning("%s", error)
            if not acknowledged.is_set():
                return False
            await asyncio.sleep(RETRY_SECONDS)
            continue
        return True


def _message(event: Json) -> Message:
    said = event["message"]
    # A mention stands in the text as a key. One that leads is there to address the bot.
    text = json.loads(said["content"])["text"]
    for mention in sorted(said.get("mentions", []), key=lambda it: -len(it["key"])):
        text = text.removeprefix(f"{mention['key']} ").replace(mention["key"], mention["name"])
    user = event["sender"]["sender_id"]["open_id"]
    return Message(said["message_id"], said["chat_id"], user, text, int(said["create_time"]))


async def _press(listener: Listener, event: Json) -> Json:
    data = event["action"].get("value", {}).get("data", "")
    reaction = await listener.on_press(event["operator"]["open_id"], data)
    reply: Json = {"toast": {"type": "info", "content": reaction.notice}}
    # In the reply: Feishu undoes an edit that is made while it waits for one.
    if reaction.replacement:
        reply["card"] = {"type": "raw", "data": _card(reaction.replacement)}
    return reply


def _card(text: str, buttons: Sequence[Button] = ()) -> Json:
    elements: list[Json] = [{"tag": "div", "text": {"tag": "plain_text", "content": text}}]
    elements += [
        {
            "tag": "button",
            "text": {"tag": "plain_text", "content": button.label},
            "behaviors": [{"type": "callback", "value": {"data": button.data}}],
        }
        for button in buttons
    ]
    return {"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}}
