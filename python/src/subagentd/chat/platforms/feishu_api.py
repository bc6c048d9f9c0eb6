"""Calls to Feishu through its SDK. Each runs in a thread, since even the async ones can block."""

import asyncio
import io
import json
from collections.abc import Callable
from typing import Any

from lark_channel import AccessTokenType, BaseRequest, Client, HttpMethod
from lark_channel.api.im.v1.model.create_file_request import CreateFileRequest
from lark_channel.api.im.v1.model.create_file_request_body import CreateFileRequestBody
from lark_channel.api.im.v1.model.create_image_request import CreateImageRequest
from lark_channel.api.im.v1.model.create_image_request_body import CreateImageRequestBody
from lark_channel.core.cache import LocalCache
from lark_channel.core.exception import ObtainAccessTokenException

from ..config import FeishuAccount
from ..platform import BusyError, FatalError, File, HeldError, RejectedError

Json = dict[str, Any]

_THROTTLED = {230020, 99991400}
_STALE_TOKEN = {99991661, 99991663, 99991664, 99991665}
_WRONG_CREDENTIALS = {10003, 10014, 10015}
_NOT_IN_CHAT = 230002
_RECALLED = 230011


class RecalledError(RejectedError):
    """The message that the call names is gone."""


class Api:
    def __init__(self, account: FeishuAccount) -> None:
        self._tokens = LocalCache()
        builder = Client.builder().app_id(account.app_id).app_secret(account.app_secret)
        self._client = builder.domain(account.api).timeout(60).cache(self._tokens).build()

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        reply: Json = json.loads(await self.read(method, path, body))
        return reply

    async def read(self, method: str, path: str, body: Json | None = None) -> bytes:
        builder = BaseRequest.builder().http_method(HttpMethod[method]).uri(f"/open-apis/{path}")
        builder.headers({"Content-Type": "application/json; charset=utf-8"}).body(body)
        request = builder.token_types({AccessTokenType.TENANT}).build()
        return await self._run(self._client.request, request)

    async def upload(self, file: File) -> Json:
        """Returns the content of a message that shows the file."""
        data, resources = (file.name, io.BytesIO(file.data)), self._client.im.v1
        if file.is_picture:
            body = CreateImageRequestBody.builder().image_type("message").image(data)
            create, request = resources.image.create, CreateImageRequest.builder()
        else:
            body = (
                CreateFileRequestBody.builder().file_type("stream").file_name(file.name).file(data)
            )
            create, request = resources.file.create, CreateFileRequest.builder()
        reply = await self._run(create, request.request_body(body.build()).build())
        content: Json = json.loads(reply)["data"]
        return content

    async def _run(self, send: Callable[[Any], Any], request: Any) -> bytes:
        try:
            reply = await asyncio.to_thread(send, request)
        except ObtainAccessTokenException as error:
            kind = FatalError if error.code in _WRONG_CREDENTIALS else BusyError
            raise kind(
                f"Feishu rejects the app's id or secret: {error.code} {error.msg}"
            ) from error
        except (OSError, ValueError) as error:
            raise BusyError(f"Feishu cannot be reached ({type(error).__name__})") from error
        status, code = reply.raw.status_code, reply.code
        # A JSON file that is downloaded may have a `code` of its own.
        if status == 200 and (not code or "/resources/" in request.uri):
            content: bytes = reply.raw.content
            return content
        why = f"Feishu refuses: {code or status} {reply.msg or ''}".strip()
        if code in _STALE_TOKEN:
            self._tokens.cache.clear()
            raise BusyError(why, retry_after=0.5)
        if code in _THROTTLED or status == 429 or status >= 500:
            raise BusyError(why)
        raise {_NOT_IN_CHAT: HeldError, _RECALLED: RecalledError}.get(code, RejectedError)(why)
