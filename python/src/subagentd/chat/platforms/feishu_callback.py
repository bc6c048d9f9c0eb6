"""Feishu for an app that has its events pushed to an address, encrypted and signed."""

import asyncio
import hashlib
import hmac
import json

from aiohttp import web
from lark_channel.core.utils import AESCipher

from ..config import FeishuAccount
from ..platform import Link
from .feishu import Feishu
from .feishu_api import Json


class FeishuCallback(Feishu):
    """Serve `receive` behind a TLS proxy. The SDK's own handler would take unsigned events."""

    def __init__(self, account: FeishuAccount, encrypt_key: str) -> None:
        super().__init__(account)
        self._key = encrypt_key
        self._link: Link | None = None

    async def listen(self, link: Link) -> None:
        await self.check()
        self._link = link
        # There is no connection that could go silent.
        while True:
            link.alive()
            await asyncio.sleep(self._account.silence / 2)

    async def receive(self, request: web.Request) -> web.Response:
        body = await request.read()
        pushed = self._decrypt(body)
        # The check of the address is the one event that comes unsigned.
        if pushed.get("type") == "url_verification":
            return web.json_response({"challenge": pushed["challenge"]})
        if not pushed or not self._is_signed(request, body):
            return web.Response(status=401)
        if self._link is None:
            return web.Response(status=503)
        self.take(self._link, pushed)
        return web.json_response({})

    def _is_signed(self, request: web.Request, body: bytes) -> bool:
        timestamp, nonce, signature = (
            request.headers.get(f"X-Lark-{name}", "").encode(errors="replace")
            for name in ("Request-Timestamp", "Request-Nonce", "Signature")
        )
        expected = hashlib.sha256(timestamp + nonce + self._key.encode() + body)
        return hmac.compare_digest(signature, expected.hexdigest().encode())

    def _decrypt(self, body: bytes) -> Json:
        """Empty whatever is wrong, so that a reply tells nothing about the key."""
        try:
            return dict(json.loads(AESCipher(self._key).decrypt_str(json.loads(body)["encrypt"])))
        except (ValueError, KeyError, TypeError):
            return {}
