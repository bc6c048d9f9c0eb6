"""WeCom's smart bots, by their socket. WeCom takes no acknowledgement, and redelivers nothing."""

import asyncio
import base64
import hashlib
import json
import logging
import re
import time
import uuid
from contextlib import suppress
from functools import partial
from typing import Any

import aibot
import aiohttp
from websockets.exceptions import WebSocketException

from ..config import WeComAccount
from ..dialects import tencent_markdown
from ..document import Document, text_of
from ..platform import (
    MIB,
    Abilities,
    Attachment,
    BusyError,
    Content,
    FatalError,
    File,
    Link,
    Message,
    Place,
    Platform,
    PlatformError,
    Post,
    Rank,
    Rate,
    RejectedError,
)

log = logging.getLogger(__name__)

Json = dict[str, Any]

MESSAGE_BYTES = 20480
CHUNK_BYTES = 512 * 1024
#: A stream may expire after six minutes, and progress comes at least once a minute.
STREAM_SECONDS = 4 * 60
HEARTBEAT_SECONDS = 30
_THROTTLED = {-1, 45009, 45033, 846607}


class _Quiet:
    """The SDK's logger. Its errors reach us as exceptions, and its debug lines hold messages."""

    def debug(self, message: str, *details: object) -> None:
        pass

    info = warn = error = debug


class WeCom(Platform):
    name = "wecom"
    abilities = Abilities(
        file_bytes=20 * MIB,
        rates=(Rate(30, 60), Rate(1000, 3600)),
        edits="progress",
        buttons=6,
        buttons_apart=True,
    )

    def __init__(self, account: WeComAccount) -> None:
        self._account = account
        self._client: Any = None
        if account.ca_file:
            for module in (aibot.ws, aibot.api):
                module._SSL_CONTEXT.load_verify_locations(account.ca_file.expanduser())

    async def close(self) -> None:
        """`listen` ends its own connection."""

    def _new_client(self) -> Any:
        account = self._account
        options = aibot.WSClientOptions(
            bot_id=account.bot_id,
            secret=account.secret,
            ws_url=account.api,
            # It would reconnect after only some of the ways to lose a connection.
            max_reconnect_attempts=0,
            # It gives a connection up after two heartbeats without an answer.
            heartbeat_interval=int(1000 * min(HEARTBEAT_SECONDS, account.silence / 3)),
            request_timeout=60_000,
            logger=_Quiet(),
        )
        return aibot.WSClient(options)

    async def _sign_in(self, client: Any) -> None:
        outcomes: asyncio.Queue[Exception | None] = asyncio.Queue()
        client.on("authenticated", lambda: outcomes.put_nowait(None))
        client.on("error", outcomes.put_nowait)
        await client.connect()
        if (error := await outcomes.get()) is None:
            return
        if str(error).startswith("Authentication failed") and _code(error) not in _THROTTLED:
            raise FatalError(f"WeCom rejects the bot's id or secret ({_code(error)})")
        raise BusyError(f"WeCom cannot be reached ({error})")

    async def check(self) -> str:
        client = self._new_client()
        try:
            await self._sign_in(client)
        finally:
            client.disconnect()
        return self._account.bot_id

    async def listen(self, link: Link) -> None:
        client, evicted = self._new_client(), asyncio.Event()

        def take(frame: Json) -> None:
            # The SDK would swallow the exception.
            try:
                link.receive(self._said(frame))
            except Exception:
                log.exception("wecom: cannot take a message")

        client.on("message", take)
        client.on("event.template_card_event", partial(self._pressed, link))
        client.on("event.disconnected_event", lambda _: evicted.set())
        try:
            await self._sign_in(client)
            self._client = client
            while client.is_connected and not evicted.is_set():
                link.alive()
                await asyncio.sleep(0.5)
            if evicted.is_set():
                raise FatalError(
                    "another program has connected as this WeCom bot; stop one of the two"
                )
        finally:
            self._client = None
            client.disconnect()

    def _said(self, frame: Json) -> Message:
        body = frame["body"]
        content, place = _content(body), _place(body, frame["headers"]["req_id"])
        # In a group WeCom sends only mentions.
        if place.group:
            name = r"\s".join(map(re.escape, (self._account.name or "").split())) or r"\S+"
            content.text, found = re.subn(rf"\A@{name}\s*", "", content.text)
            if not found:
                content.text = re.sub(rf"@{name}\Z", "", content.text).rstrip()
        quote = _content(body["quote"]) if body.get("quote") else None
        return Message(body["msgid"], place, body["from"]["userid"], content, quote)

    async def _pressed(self, link: Link, frame: Json) -> None:
        body = frame["body"]
        event = body["event"].get("template_card_event", body["event"])
        user = body["from"]["userid"]
        command, label, settles = json.loads(event["event_key"])
        link.receive(Message(body["msgid"], _place(body, ""), user, Content(command), pressed=True))
        # A card can be changed only now, before the gateway has decided whether the press counts.
        if settles and link.is_admin(user):
            card = {"card_type": "text_notice", "main_title": {"title": f"✓ {label}"}}
            card["task_id"] = event["task_id"]
            update = {"response_type": "update_template_card", "template_card": card}
            with suppress(PlatformError):
                await self._call("aibot_respond_update_msg", update, frame["headers"]["req_id"])

    async def _call(self, command: str, body: Json, answering: str = "") -> Json:
        if self._client is None:
            raise BusyError("WeCom is not connected")
        frame = {"headers": {"req_id": answering or f"{command}_{uuid.uuid4().hex}"}}
        try:
            # The SDK can leave a call unanswered when the connection closes.
            async with asyncio.timeout(30):
                reply: Json = await self._client.reply(frame, body, command)
        except (RuntimeError, OSError, WebSocketException) as error:
            if (code := _code(error)) is None or code in _THROTTLED:
                raise BusyError(f"WeCom has not taken it ({error})") from error
            raise RejectedError(f"WeCom refuses: {error}") from error
        return reply.get("body") or {}

    def fits(self, document: Document) -> bool:
        return len(tencent_markdown(document).encode()) <= MESSAGE_BYTES

    async def send(self, place: Place, post: Post, key: str) -> str:
        if post.rank == Rank.PROGRESS:
            # Only a stream can be changed, and a stream is a reply to a message.
            stream = json.dumps([place.context, key, time.time()])
            await self.edit(place, stream, post)
            return stream
        if post.buttons:
            await self._push(place, "template_card", _card(post))
        else:
            await self._push(place, "markdown", {"content": tencent_markdown(post.blocks)})
        return ""

    async def edit(self, place: Place, message: str, post: Post) -> None:
        answering, stream_id, began = json.loads(message)
        is_old = time.time() - began > STREAM_SECONDS
        stream = {"id": stream_id, "content": tencent_markdown(post.blocks)}
        body = {"msgtype": "stream", "stream": {**stream, "finish": post.edit_only or is_old}}
        await self._call("aibot_respond_msg", body, answering)
        if is_old and not post.edit_only:
            raise RejectedError("WeCom shows no more of this task's progress")

    async def _push(self, place: Place, kind: str, content: Json) -> None:
        await self._call("aibot_send_msg", {"chatid": place.chat, "msgtype": kind, kind: content})

    async def send_file(self, place: Place, file: File, key: str) -> None:
        kind = "image" if file.is_picture else "file"
        starts = range(0, len(file.data), CHUNK_BYTES)
        about = {"type": kind, "filename": file.name, "md5": hashlib.md5(file.data).hexdigest()}
        sizes = {"total_size": len(file.data), "total_chunks": len(starts)}
        begun = await self._call("aibot_upload_media_init", {**about, **sizes})
        upload = {"upload_id": begun["upload_id"]}
        for number, start in enumerate(starts):
            data = base64.b64encode(file.data[start : start + CHUNK_BYTES]).decode()
            chunk = {**upload, "chunk_index": number, "base64_data": data}
            await self._call("aibot_upload_media_chunk", chunk)
        media = await self._call("aibot_upload_media_finish", upload)
        await self._push(place, kind, {"media_id": media["media_id"]})

    async def download(self, attachment: Attachment) -> File:
        source = attachment.source
        try:
            data, name = await self._new_client().download_file(source["url"], source["key"])
        except aiohttp.ClientResponseError as error:
            raise RejectedError(
                f"WeCom answers {error.status}; a link lasts five minutes"
            ) from error
        except (aiohttp.ClientError, OSError) as error:
            raise BusyError(f"WeCom cannot be reached ({type(error).__name__})") from error
        except (RuntimeError, ValueError) as error:
            raise RejectedError("it cannot be decrypted") from error
        return File(name or attachment.name, data)


def _code(error: Exception) -> int | None:
    """The SDK gives WeCom's code only in an error's text."""
    found = re.search(r"(?:errcode=|code: )(-?\d+)", str(error))
    return int(found[1]) if found else None


def _place(body: Json, request_id: str) -> Place:
    is_group = body.get("chattype") == "group"
    chat = body["chatid"] if is_group else body["from"]["userid"]
    return Place(WeCom.name, chat, group=is_group, context=request_id)


def _content(body: Json) -> Content:
    names = {"image": "image.jpg", "file": "file", "video": "video.mp4"}
    texts, attachments = [], []
    for item in body["mixed"]["msg_item"] if body["msgtype"] == "mixed" else [body]:
        kind = item["msgtype"]
        if kind in ("text", "voice"):
            texts.append(item[kind]["content"])
        elif kind in names:
            source = {"url": item[kind]["url"], "key": item[kind].get("aeskey", "")}
            attachments.append(Attachment(names[kind], source))
    return Content("\n".join(texts).strip(), attachments)


def _card(post: Post) -> Json:
    buttons = [
        {"text": it.label, "key": json.dumps([it.command, it.label, it.settles])}
        for it in post.buttons
    ]
    return {
        "card_type": "button_interaction",
        "main_title": {"title": text_of(post.blocks)},
        "button_list": buttons,
        # WeCom refuses one that it has seen, and a second card is better than none.
        "task_id": uuid.uuid4().hex,
    }
