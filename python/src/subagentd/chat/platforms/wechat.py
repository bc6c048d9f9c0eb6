"""WeChat, by its long poll. It has no groups, edits or buttons, and allows few sends."""

import base64
import hashlib
from contextlib import suppress

from ..config import WeChatAccount
from ..dialects import tencent_markdown
from ..document import Document, text_of
from ..platform import (
    MIB,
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
    RejectedError,
)
from .wechat_api import FILE_UPLOAD, IMAGE_UPLOAD, Api, Json

MESSAGE_UNITS = 4000
FROM_USER, FROM_BOT = 1, 2
FINISHED = 2
TEXT, IMAGE, FILE = 1, 2, 4
TYPING = 1
_MEDIA = {
    "image_item": "image.jpg",
    "voice_item": "voice.silk",
    "file_item": "file",
    "video_item": "video.mp4",
}


class WeChat(Platform):
    name = "wechat"
    abilities = Abilities(
        file_bytes=100 * MIB, rates=(Rate(5, 1),), edits="none", buttons=0, allowance=10, pieces=2
    )

    def __init__(self, account: WeChatAccount) -> None:
        self._api = Api(account.api, account.token, account.cdn)
        # A cursor means nothing to another login.
        self._cursor_name = f"cursor:{hashlib.sha256(account.token.encode()).hexdigest()[:16]}"
        self._link: Link | None = None
        self._tickets: dict[str, str] = {}

    async def close(self) -> None:
        await self._api.close()

    async def check(self) -> str:
        await self._api.call("msg/notifystart", {})
        return "a WeChat bot"

    async def listen(self, link: Link) -> None:
        self._link, cursor = link, link.recall(self._cursor_name)
        # Tencent's client polls whatever this call answers.
        with suppress(RejectedError):
            await self.check()
            link.alive()
        while True:
            polled = await self._api.call("getupdates", {"get_updates_buf": cursor})
            said = [it for it in polled.get("msgs") or [] if _is_from_user(it)]
            link.receive(*(self._message(link, it) for it in said))
            # Only now, since the new cursor confirms those messages.
            if polled.get("get_updates_buf") not in (None, "", cursor):
                cursor = polled["get_updates_buf"]
                link.remember(self._cursor_name, cursor, for_ever=True)

    def _message(self, link: Link, said: Json) -> Message:
        user, items = said["from_user_id"], said.get("item_list") or []
        name, content, quote = str(said["message_id"]), _content(items), None
        if quoted := next((it["ref_msg"] for it in items if it.get("ref_msg")), None):
            quote = _content([quoted.get("message_item") or {}])
            # Newer apps send only the id of what they quote.
            known = link.recall(f"text:{quoted.get('svr_id')}")
            quote = Content(quote.text or known or quoted.get("title") or "", quote.attachments)
        link.remember(f"text:{name}", content.text)
        place = Place(self.name, user, context=said.get("context_token", ""))
        sent_at = said["create_time_ms"] / 1000 if said.get("create_time_ms") else None
        return Message(name, place, user, content, quote, sent_at=sent_at)

    def fits(self, document: Document) -> bool:
        return len(tencent_markdown(document).encode("utf-16-le")) // 2 <= MESSAGE_UNITS

    async def _send(self, place: Place, item: Json, key: str) -> str:
        message = {
            "from_user_id": "",
            "to_user_id": place.chat,
            "client_id": f"subagentd-{key}",
            "message_type": FROM_BOT,
            "message_state": FINISHED,
            "item_list": [item],
            "context_token": place.context,
        }
        return str((await self._api.call("sendmessage", {"msg": message})).get("message_id", ""))

    async def send(self, place: Place, post: Post, key: str) -> str:
        item = {"type": TEXT, "text_item": {"text": tencent_markdown(post.blocks)}}
        name = await self._send(place, item, key)
        if name and self._link:
            self._link.remember(f"text:{name}", text_of(post.blocks))
        return name

    async def send_file(self, place: Place, file: File, key: str) -> None:
        kind = IMAGE_UPLOAD if file.is_picture else FILE_UPLOAD
        media, sealed_size = await self._api.upload(place.chat, file.data, kind)
        if file.is_picture:
            item = {"type": IMAGE, "image_item": {"media": media, "mid_size": sealed_size}}
        else:
            about = {"media": media, "file_name": file.name, "len": str(len(file.data))}
            item = {"type": FILE, "file_item": about}
        await self._send(place, item, key)

    async def show_typing(self, place: Place) -> None:
        user = {"ilink_user_id": place.chat}
        # A ticket expires, so one that fails is not used again.
        if not (ticket := self._tickets.pop(place.chat, "")):
            config = await self._api.call("getconfig", {**user, "context_token": place.context})
            ticket = config.get("typing_ticket", "")
        await self._api.call("sendtyping", {**user, "typing_ticket": ticket, "status": TYPING})
        self._tickets[place.chat] = ticket

    async def download(self, attachment: Attachment) -> File:
        return File(attachment.name, await self._api.download(attachment.source))


def _is_from_user(said: Json) -> bool:
    # Every field is optional, and one message that cannot be read must not hold up the rest.
    return said.get("message_type") == FROM_USER and said.keys() >= {"from_user_id", "message_id"}


def _content(items: list[Json]) -> Content:
    texts, attachments = [], []
    for item in items:
        # A voice message's text is its transcript.
        if text := (item.get("text_item") or item.get("voice_item") or {}).get("text"):
            texts.append(text)
        else:
            attachments += [
                _attachment(item[it], name) for it, name in _MEDIA.items() if item.get(it)
            ]
    return Content("\n".join(texts).strip(), attachments)


def _attachment(item: Json, name: str) -> Attachment:
    source = {field: str(value) for field, value in item.get("media", {}).items() if value}
    if key := item.get("aeskey"):
        source["aes_key"] = base64.b64encode(key.encode()).decode()
    return Attachment(item.get("file_name") or name, source, int(item.get("len") or 0))
