"""Feishu and Lark. Every message is a card, since text can be edited only a few times."""

import json
import re
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from lark_channel.channel.normalize import flatten, parse_message_content

from ..config import FeishuAccount
from ..dialects import feishu_markdown
from ..document import Document
from ..platform import (
    Abilities,
    Attachment,
    Content,
    File,
    Link,
    Message,
    Place,
    Platform,
    Post,
    Rate,
)
from .feishu_api import Api, Json, RecalledError
from .feishu_socket import MESSAGE_EVENT, PRESS_EVENT, Socket

#: Of a request's 30 KB, the rest is for the card and its buttons.
MARKDOWN_BYTES = 24_000
_FILE_NAMES = {"image": "{}.png", "audio": "voice.opus", "video": "video.mp4", "file": "file"}


class Feishu(Platform):
    name = "feishu"
    abilities = Abilities(
        file_bytes=30 * 1000 * 1000, rates=(Rate(5, 1), Rate(50, 1, "bot"), Rate(1000, 60, "bot"))
    )

    def __init__(self, account: FeishuAccount) -> None:
        self._account, self._api = account, Api(account)
        self._socket: Socket | None = None
        self._open_id = ""

    async def close(self) -> None:
        """The socket's thread ends with the process."""

    async def check(self) -> str:
        bot = (await self._api.call("GET", "bot/v3/info"))["bot"]
        self._open_id = bot["open_id"]
        return str(bot["app_name"])

    async def listen(self, link: Link) -> None:
        await self.check()
        self._socket = self._socket or Socket(self._account, partial(self.take, link), link.alive)
        await self._socket.run()

    def take(self, link: Link, pushed: Json) -> None:
        kind, event = pushed["header"]["event_type"], pushed["event"]
        if kind == PRESS_EVENT:
            link.receive(_press(pushed["header"]["event_id"], event))
        elif kind == MESSAGE_EVENT:
            link.receive(*filter(None, [self._message(event)]))

    def _message(self, event: Json) -> Message | None:
        said = event["message"]
        name, is_group = said["message_id"], said.get("chat_type") == "group"
        content = _content(name, said["message_type"], said["content"])
        mentions = said.get("mentions") or []
        own = [it for it in mentions if it.get("id", {}).get("open_id") == self._open_id]
        if is_group and not own:
            return None
        for mention in own:
            # Text has its key, and rich text its name.
            forms = f"{re.escape(mention['key'])}(?!\\d)|@{re.escape(mention['name'])}"
            content.text = re.sub(forms, "", content.text).strip()
        content.text = _with_names(content.text, mentions)
        thread, parent = said.get("thread_id") or "", said.get("parent_id") or ""
        return Message(
            name,
            Place(self.name, said["chat_id"], thread, is_group, context=name),
            event["sender"]["sender_id"]["open_id"],
            content,
            # In a topic, every message has the first as its parent.
            quote=parent if parent and not thread else None,
            root=parent if thread else "",
            sent_at=int(said["create_time"]) / 1000,
        )

    def fits(self, document: Document) -> bool:
        # It is JSON within JSON.
        once = json.dumps(feishu_markdown(document), ensure_ascii=False)
        return len(json.dumps(once, ensure_ascii=False).encode()) <= MARKDOWN_BYTES

    async def _post(self, place: Place, kind: str, content: Json, key: str) -> str:
        # Feishu drops a second message with the same `uuid`.
        body = {"msg_type": kind, "content": json.dumps(content, ensure_ascii=False), "uuid": key}
        if place.thread:
            with suppress(RecalledError):
                path = f"{_path(place.context)}/reply"
                sent = await self._api.call("POST", path, {**body, "reply_in_thread": True})
                return str(sent["data"]["message_id"])
        path = "im/v1/messages?receive_id_type=chat_id"
        sent = await self._api.call("POST", path, {**body, "receive_id": place.chat})
        return str(sent["data"]["message_id"])

    async def send(self, place: Place, post: Post, key: str) -> str:
        return await self._post(place, "interactive", _card(place, post), key)

    async def edit(self, place: Place, message: str, post: Post) -> None:
        content = json.dumps(_card(place, post), ensure_ascii=False)
        await self._api.call("PATCH", _path(message), {"content": content})

    async def send_file(self, place: Place, file: File, key: str) -> None:
        kind = "image" if file.is_picture else "file"
        await self._post(place, kind, await self._api.upload(file), key)

    async def fetch(self, place: Place, message: str) -> Content:
        # Without this, a card comes back as a picture of itself.
        path = f"{_path(message)}?card_msg_content_type=user_card_content"
        said = (await self._api.call("GET", path))["data"]["items"][0]
        content = _content(message, said["msg_type"], said["body"]["content"])
        content.text = _with_names(content.text, said.get("mentions") or [])
        return content

    async def download(self, attachment: Attachment) -> File:
        source = attachment.source
        resource = f"resources/{quote(source['key'], safe='')}?type={source['type']}"
        return File(
            attachment.name, await self._api.read("GET", f"{_path(source['message'])}/{resource}")
        )


def _path(message: str) -> str:
    return f"im/v1/messages/{quote(message, safe='')}"


def _press(name: str, event: Json) -> Message:
    value, card = event["action"].get("value") or {}, event["context"]
    thread, is_group = value.get("thread", ""), value.get("group", False)
    place = Place(Feishu.name, card["open_chat_id"], thread, is_group, card["open_message_id"])
    content = Content(value.get("data", ""))
    return Message(name, place, event["operator"]["open_id"], content, pressed=True)


def _content(message: str, kind: str, raw: str) -> Content:
    parsed = parse_message_content(kind, raw)
    text, resources = flatten(parsed)
    if kind == "audio" and (transcript := parsed.raw.get("speech_to_text")):
        return Content(transcript)
    attachments = [
        Attachment(
            it.file_name or _FILE_NAMES[it.type].format(it.file_key),
            {
                "message": message,
                "key": it.file_key,
                "type": "image" if it.type == "image" else "file",
            },
        )
        for it in resources
        if it.type in _FILE_NAMES
    ]
    # For these the SDK gives a placeholder as the text.
    is_bare = kind in ("image", "file", "audio", "media", "sticker", "merge_forward")
    return Content("" if is_bare else text.strip(), attachments)


def _with_names(text: str, mentions: list[Json]) -> str:
    names = {it["key"]: f"@{it['name']}" for it in mentions}
    return re.sub(r"@_user_\d+", lambda key: names.get(key[0], key[0]), text)


def _card(place: Place, post: Post) -> Json:
    # A press does not say which topic it comes from.
    where = {"thread": place.thread, "group": place.group}
    buttons = [
        {
            "tag": "button",
            "text": {"tag": "plain_text", "content": button.label},
            "behaviors": [{"type": "callback", "value": {"data": button.command, **where}}],
        }
        for button in post.buttons
    ]
    elements = [{"tag": "markdown", "content": feishu_markdown(post.blocks)}, *buttons]
    return {"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}}
