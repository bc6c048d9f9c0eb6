"""Telegram's Bot API. Updates come by its long poll, so the bot needs no public address."""

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import web

from .chat import BusyError, Button, Listener, Message, RejectedError

log = logging.getLogger(__name__)

POLL_SECONDS = 25
NOTICE_CHARACTERS = 200


class ThrottledError(BusyError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"Telegram asks for a pause of {seconds} s")
        self.seconds = seconds


@dataclass
class Telegram:
    http: aiohttp.ClientSession
    api: str
    token: str
    name: str = "telegram"
    # The limit is 4,096 UTF-16 units, and no text has more of those than of bytes.
    message_bytes: int = 4096

    async def call(self, method: str, **fields: object) -> Any:
        try:
            async with self.http.post(f"{self.api}/bot{self.token}/{method}", json=fields) as r:
                reply = await r.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            # Without its text, which may hold the URL and so the token.
            raise BusyError(f"Telegram cannot be reached ({type(error).__name__})") from None
        if reply["ok"]:
            return reply["result"]
        if r.status == 429:
            raise ThrottledError(reply["parameters"]["retry_after"])
        kind = BusyError if r.status >= 500 else RejectedError
        raise kind(f"Telegram refused {method}: {reply['description']}")

    def routes(self, listener: Listener) -> list[web.RouteDef]:
        return []

    async def run(self, listener: Listener) -> None:
        offset, kinds = 0, ["message", "callback_query"]
        while True:
            try:
                for update in await self.call(
                    "getUpdates", offset=offset, timeout=POLL_SECONDS, allowed_updates=kinds
                ):
                    try:
                        await self.handle(listener, update)
                    except RejectedError as error:
                        log.warning("%s", error)
                    # Only now: Telegram keeps an update until an offset passes it.
                    offset = update["update_id"] + 1
            except BusyError as error:
                log.warning("%s", error)
                await asyncio.sleep(error.seconds if isinstance(error, ThrottledError) else 2)

    async def handle(self, listener: Listener, update: dict[str, Any]) -> None:
        if press := update.get("callback_query"):
            reaction = await listener.on_press(str(press["from"]["id"]), press.get("data", ""))
            if reaction.replacement and (asked := press.get("message")):
                await self.edit(asked["chat"]["id"], asked["message_id"], reaction.replacement)
            notice = reaction.notice[:NOTICE_CHARACTERS]
            await self.call("answerCallbackQuery", callback_query_id=press["id"], text=notice)
        elif (said := update.get("message")) and "text" in said and "from" in said:
            chat, user = str(said["chat"]["id"]), str(said["from"]["id"])
            # In a group, a command comes as /stop@the_bot.
            text = re.sub(r"^(/\w+)@\w+$", r"\1", said["text"])
            number = said["message_id"]
            await listener.on_message(Message(f"{chat}:{number}", chat, user, text, number))

    async def send(self, chat: str, text: str, buttons: Sequence[Button] = ()) -> str:
        keys = [[{"text": button.label, "callback_data": button.data}] for button in buttons]
        markup = {"reply_markup": {"inline_keyboard": keys}} if keys else {}
        sent = await self.call("sendMessage", **_text(chat, text), **markup)
        return str(sent["message_id"])

    async def edit(self, chat: str, message: str, text: str) -> None:
        await self.call("editMessageText", message_id=int(message), **_text(chat, text))

    async def delete(self, chat: str, message: str) -> None:
        await self.call("deleteMessage", chat_id=chat, message_id=int(message))


def _text(chat: str, text: str) -> dict[str, object]:
    # A preview would make Telegram fetch any URL that an agent writes.
    return {"chat_id": chat, "text": text, "link_preview_options": {"is_disabled": True}}
