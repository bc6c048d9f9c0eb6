"""WeChat's bot protocol, iLink: JSON calls, and files that are encrypted on a CDN."""

import base64
import hashlib
import secrets
from importlib.metadata import version
from typing import Any

import httpx
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from ..platform import BusyError, HeldError, RejectedError

Json = dict[str, Any]

#: The release of Tencent's own client whose protocol this speaks.
PROTOCOL = (2, 4, 9)
REFUSED, STALE_LOGIN = -2, -14
STALE_PAUSE_SECONDS = 3600
IMAGE_UPLOAD, FILE_UPLOAD = 1, 3


class Api:
    def __init__(self, url: str, token: str = "", cdn: str = "") -> None:
        self.url, self._token, self._cdn = url, token, cdn
        self._http = httpx.AsyncClient(timeout=httpx.Timeout(60, connect=10))
        self._about = {
            "channel_version": ".".join(map(str, PROTOCOL)),
            "bot_agent": f"subagentd/{version('subagentd')}",
        }

    async def close(self) -> None:
        await self._http.aclose()

    async def _request(self, method: str, url: str, **fields: Any) -> httpx.Response:
        try:
            reply = await self._http.request(method, url, **fields)
        except httpx.HTTPError as error:
            raise BusyError(f"WeChat cannot be reached ({type(error).__name__})") from error
        if not reply.is_success:
            is_passing = reply.status_code >= 500 or reply.status_code in (401, 408, 429)
            kind = BusyError if is_passing else RejectedError
            raise kind(f"WeChat answers {reply.status_code}")
        return reply

    async def call(self, name: str, body: Json | None = None, query: Json | None = None) -> Json:
        """A POST, or a GET if there is no body."""
        headers = {
            "AuthorizationType": "ilink_bot_token",
            "X-WECHAT-UIN": base64.b64encode(str(secrets.randbits(32)).encode()).decode(),
            "iLink-App-Id": "bot",
            "iLink-App-ClientVersion": str(int.from_bytes(PROTOCOL)),
        }
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        reply = await self._request(
            "GET" if body is None else "POST",
            f"{self.url}/ilink/bot/{name}",
            headers=headers,
            params=query,
            json=None if body is None else {**body, "base_info": self._about},
        )
        try:
            fields: Json = reply.json()
        except ValueError as error:
            raise BusyError("WeChat's reply is not JSON") from error
        # Errors come with status 200.
        code = fields.get("ret") or fields.get("errcode")
        if STALE_LOGIN in (code, fields.get("errcode")):
            remedy = "run `subagentd-chat setup wechat`, and restart the gateway"
            raise BusyError(f"WeChat's login has expired; {remedy}", STALE_PAUSE_SECONDS)
        if code:
            kind = HeldError if code == REFUSED else BusyError if code == -1 else RejectedError
            raise kind(f"WeChat refuses {name}: {code} {fields.get('errmsg', '')}".strip())
        return fields

    async def upload(self, user: str, data: bytes, kind: int) -> tuple[Json, int]:
        """Returns what a message names the file by, and its encrypted size."""
        key, name = secrets.token_bytes(16), secrets.token_hex(16)
        padder, cipher = PKCS7(128).padder(), _cipher(key).encryptor()
        sealed = cipher.update(padder.update(data) + padder.finalize()) + cipher.finalize()
        about = {
            "filekey": name,
            "media_type": kind,
            "to_user_id": user,
            "rawsize": len(data),
            "rawfilemd5": hashlib.md5(data).hexdigest(),
            "filesize": len(sealed),
            "no_need_thumb": True,
            "aeskey": key.hex(),
        }
        slot = await self.call("getuploadurl", about)
        query = {"encrypted_query_param": slot.get("upload_param"), "filekey": name}
        url = slot.get("upload_full_url") or str(httpx.URL(f"{self._cdn}/upload", params=query))
        headers = {"Content-Type": "application/octet-stream"}
        stored = await self._request("POST", url, content=sealed, headers=headers)
        if not (reference := stored.headers.get("x-encrypted-param")):
            raise RejectedError("WeChat has not stored the file")
        spelled = base64.b64encode(key.hex().encode()).decode()
        media = {"encrypt_query_param": reference, "aes_key": spelled, "encrypt_type": 1}
        return media, len(sealed)

    async def download(self, media: dict[str, str]) -> bytes:
        query = {"encrypted_query_param": media.get("encrypt_query_param")}
        url = media.get("full_url") or str(httpx.URL(f"{self._cdn}/download", params=query))
        sealed = (await self._request("GET", url)).content
        if not media.get("aes_key"):
            return sealed
        try:
            key = base64.b64decode(media["aes_key"])
            # It is the key itself, or the key in hex.
            cipher = _cipher(key if len(key) == 16 else bytes.fromhex(key.decode())).decryptor()
            unpadder = PKCS7(128).unpadder()
            return unpadder.update(cipher.update(sealed) + cipher.finalize()) + unpadder.finalize()
        except ValueError as error:
            raise RejectedError("it cannot be decrypted") from error


def _cipher(key: bytes) -> Cipher[modes.ECB]:
    return Cipher(algorithms.AES(key), modes.ECB())
