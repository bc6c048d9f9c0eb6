"""Telegram, by the Bot API's long poll."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import telegram
from telegram import error as errors
from telegram.request import HTTPXRequest

from ..config import TelegramAccount
from ..dialects import telegram_html
from ..document import Document, text_of
from ..platform import (
    Abilities,
    Attachment,
    BusyError,
    Content,
    FatalError,
    File,
    HeldError,
    Link,
    Message,
    Place,
    Platform,
    PlatformError,
    Post,
    Rate,
    RejectedError,
)

POLL_SECONDS = 25
#: Counted after the markup is taken out.
MESSAGE_UNITS = 4096

# What it logs reaches us as an exception too.
logging.getLogger("telegram").setLevel(logging.CRITICAL)


@contextmanager
def _translated() -> Iterator[None]:
    # Without their causes, which may hold the URL and so the token.
    try:
        yield
    except errors.RetryAfter as error:
        pause = error.retry_after
        seconds = pause.total_seconds() if isinstance(pause, timedelta) else pause
        raise BusyError("Telegram asks for a pause", seconds) from None
    except errors.InvalidToken:
        raise FatalError("Telegram rejects the token; copy it again from @BotFather") from None
    except errors.Forbidden as error:
        raise HeldError(f"Telegram refuses: {error.message}") from None
    except (errors.BadRequest, errors.ChatMigrated) as error:
        raise RejectedError(f"Telegram refuses: {error.message}") from None
    except errors.Conflict:
        raise BusyError("another program, or a webhook, takes this bot's updates") from None
    except errors.TelegramError as error:
        raise BusyError(f"Telegram cannot be reached ({type(error).__name__})") from None


class Telegram(Platform):
    name = "telegram"
    # One message a second in a chat, with the short bursts that Telegram allows.
    abilities = Abilities(
        file_bytes=50 * 1000 * 1000, rates=(Rate(3, 3), Rate(20, 60, "group"), Rate(30, 1, "bot"))
    )

    def __init__(self, account: TelegramAccount) -> None:
        self._poll_seconds = max(int(min(POLL_SECONDS, account.silence / 3)), 1)
        self._requests = [
            HTTPXRequest(read_timeout=60, connect_timeout=10, media_write_timeout=300)
            for _ in ("calls", "polls")
        ]
        self._bot = telegram.Bot(
            account.token,
            base_url=f"{account.api}/bot",
            base_file_url=f"{account.api}/file/bot",
            request=self._requests[0],
            get_updates_request=self._requests[1],
        )

    async def close(self) -> None:
        for request in self._requests:
            await request.shutdown()

    async def check(self) -> str:
        with _translated():
            return (await self._bot.get_me()).name

    async def listen(self, link: Link) -> None:
        await self.check()
        offset, seconds = None, 0
        while True:
            # Telegram keeps an update until an offset passes it.
            with _translated():
                updates = await self._bot.get_updates(
                    offset, timeout=seconds, allowed_updates=["message", "callback_query"]
                )
            link.receive(*filter(None, [self._message(link, it) for it in updates]))
            for update in updates:
                offset = update.update_id + 1
                if press := update.callback_query:
                    # It only ends the button's spinner, and fails for an old press.
                    with suppress(PlatformError), _translated():
                        await self._bot.answer_callback_query(press.id)
            seconds = self._poll_seconds

    def _message(self, link: Link, update: telegram.Update) -> Message | None:
        if (press := update.callback_query) and press.message:
            place, content = _place(press.message), Content(press.data or "")
            return Message(
                f"press:{press.id}", place, str(press.from_user.id), content, pressed=True
            )
        if not ((said := update.message) and said.from_user):
            return None
        content, place, replied = _content(said), _place(said), said.reply_to_message
        # In a topic, every message is a reply to the one that made the topic.
        if replied and replied.forum_topic_created:
            replied = None
        mention = re.compile(rf"@{self._bot.username}\b", re.IGNORECASE)
        content.text, mentions = mention.subn("", content.text)
        content.text = content.text.strip()
        is_reply_to_bot = replied and replied.from_user and replied.from_user.id == self._bot.id
        # An album comes as several messages, and only one has the caption with the mention.
        album = said.media_group_id and f"album:{said.chat_id}:{said.media_group_id}"
        if place.group and not (mentions or is_reply_to_bot or (album and link.recall(album))):
            return None
        if place.group and album:
            link.remember(album, "heard")
        quote = Content(said.quote.text) if said.quote else _content(replied) if replied else None
        name, user = f"{said.chat_id}:{said.message_id}", str(said.from_user.id)
        return Message(name, place, user, content, quote, sent_at=said.date.timestamp())

    def fits(self, document: Document) -> bool:
        return len(text_of(document).encode("utf-16-le")) // 2 <= MESSAGE_UNITS

    async def send(self, place: Place, post: Post, key: str) -> str:
        with _translated():
            sent = await self._bot.send_message(
                place.chat, message_thread_id=_topic(place), **_fields(post)
            )
        return str(sent.message_id)

    async def edit(self, place: Place, message: str, post: Post) -> None:
        try:
            with _translated():
                await self._bot.edit_message_text(
                    chat_id=place.chat, message_id=int(message), **_fields(post)
                )
        except RejectedError as error:
            if "not modified" not in str(error):
                raise

    async def send_file(self, place: Place, file: File, key: str) -> None:
        # As a document even if it is a picture: Telegram shows that too, and does not blur it.
        with _translated():
            await self._bot.send_document(
                place.chat, file.data, filename=file.name, message_thread_id=_topic(place)
            )

    async def download(self, attachment: Attachment) -> File:
        with _translated():
            stored = await self._bot.get_file(attachment.source["file_id"])
            return File(attachment.name, bytes(await stored.download_as_bytearray()))


def _topic(place: Place) -> int | None:
    return int(place.thread) if place.thread else None


def _place(said: telegram.MaybeInaccessibleMessage) -> Place:
    in_topic = isinstance(said, telegram.Message) and said.is_topic_message
    topic = str(getattr(said, "message_thread_id", "")) if in_topic else ""
    return Place(Telegram.name, str(said.chat.id), topic, group=said.chat.type != "private")


def _fields(post: Post) -> dict[str, Any]:
    keys = [
        telegram.InlineKeyboardButton(it.label, callback_data=it.command) for it in post.buttons
    ]
    rows = [keys] if sum(len(key.text) for key in keys) < 25 else [[key] for key in keys]
    return {
        "text": telegram_html(post.blocks),
        "parse_mode": "HTML",
        "reply_markup": telegram.InlineKeyboardMarkup(rows) if keys else None,
        # A preview would make Telegram fetch any URL that an agent writes.
        "link_preview_options": telegram.LinkPreviewOptions(is_disabled=True),
    }


def _content(said: telegram.Message) -> Content:
    media = {
        "photo.jpg": said.photo[-1] if said.photo else None,
        "file": said.document,
        "voice.ogg": said.voice,
        "audio.mp3": said.audio,
        "video.mp4": said.video or said.video_note,
    }
    attachments = [
        Attachment(getattr(it, "file_name", "") or name, {"file_id": it.file_id}, it.file_size or 0)
        for name, it in media.items()
        if it
    ]
    text = _as_markdown(said.text or said.caption or "", said.entities or said.caption_entities)
    return Content(text, attachments)


def _as_markdown(text: str, entities: tuple[telegram.MessageEntity, ...]) -> str:
    """Puts back what carries meaning, which the app has turned into entities: code and links."""
    units, marks = text.encode("utf-16-le", errors="replace"), []
    for entity in entities:
        pairs = {
            "code": ("`", "`"),
            "pre": (f"```{entity.language or ''}\n", "\n```"),
            "text_link": ("[", f"]({entity.url})"),
        }
        if pair := pairs.get(entity.type):
            marks += [(entity.offset, pair[0]), (entity.offset + entity.length, pair[1])]
    # From the end, so that the other offsets hold.
    marks.sort(key=lambda it: it[0])
    for offset, mark in reversed(marks):
        units = units[: 2 * offset] + mark.encode("utf-16-le") + units[2 * offset :]
    return units.decode("utf-16-le")
