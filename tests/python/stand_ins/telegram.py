"""Telegram's Bot API."""

import json

from aiohttp import web

from .base import BROKEN, REJECTED, THROTTLED, Limit, Room, StandIn
from .markup import Html, utf16_length

TOKEN = "123:dummy"
BOT = {"id": 123, "is_bot": True, "first_name": "Bot", "username": "the_bot"}
TAGS = {"a", "b", "i", "s", "code", "pre"}


def failure(status, why, **more):
    fields = {"ok": False, "error_code": status, "description": why, **more}
    return web.json_response(fields, status=status)


class Telegram(StandIn):
    name = "telegram"
    limits = (Limit(3, 3), Limit(20, 60, "group"), Limit(30, 1, "bot"))
    transcribes = False

    def settings(self):
        return {"token": TOKEN, "api": self.url}

    def routes(self):
        return [
            web.post("/bot{token}/{method}", self.call),
            web.get("/file/bot{token}/{key}", self.download),
        ]

    def refusal(self, how):
        return {
            THROTTLED: failure(429, "Too Many Requests", parameters={"retry_after": 1}),
            BROKEN: web.Response(status=502, text="Bad Gateway"),
            REJECTED: failure(400, "Bad Request: refused"),
        }[how]

    def message(self, said):
        return {"message": self._said(said)}

    def _said(self, said):
        fields = self._frame(said.id, said.room) | {"from": _user(said.user)}
        fields["date"], text = int(said.time), said.text
        if said.mentions_bot:
            is_command = text.startswith("/") and " " not in text
            text = f"{text}@the_bot" if is_command else f"@the_bot {text}"
        if said.code:
            offset, length = utf16_length(text) + 1, utf16_length(said.code)
            fields["entities"] = [{"type": "pre", "offset": offset, "length": length}]
            text += f"\n{said.code}"
        if said.quote:
            fields["reply_to_message"] = self._said(said.quote)
        if not said.file:
            return fields | {"text": text}
        key = self.keep(said.file[1])
        stored = {"file_id": key, "file_unique_id": key, "file_size": len(said.file[1])}
        if said.has_picture:
            return fields | {"caption": text, "photo": [{**stored, "width": 1, "height": 1}]}
        return fields | {"caption": text, "document": {**stored, "file_name": said.file[0]}}

    def pressing(self, shown, data, user):
        press = {"id": str(self.number()), "from": _user(user), "chat_instance": "1", "data": data}
        return {"callback_query": {**press, "message": self._frame(shown.id, shown.room)}}

    def _frame(self, number, room):
        chat = {"id": int(room.name), "type": "private"}
        if room.group:
            chat = {"id": -int(room.name), "type": "supergroup"}
        topic = {"message_thread_id": int(room.thread or 0), "is_topic_message": True}
        return {"message_id": number, "date": 1, "chat": chat, **(topic if room.thread else {})}

    async def download(self, request):
        return web.Response(body=self.blobs[request.match_info["key"]])

    async def call(self, request):
        if request.match_info["token"] != TOKEN:
            return failure(401, "Unauthorized")
        fields, result = await request.post(), True
        match request.match_info["method"]:
            case "getMe":
                result = BOT
            case "getUpdates":
                result = await self._updates(request, fields)
            case "getFile":
                key = fields["file_id"]
                if len(self.blobs[key]) > 20_000_000:
                    return failure(400, "Bad Request: file is too big")
                result = {"file_id": key, "file_unique_id": key, "file_path": key}
            case "sendMessage":
                shown = self.show(_room(fields), *self._read(fields))
                await self.unless_stalled(shown)
                result = self._frame(shown.id, shown.room)
            case "sendDocument":
                file = fields["document"].filename, fields["document"].file.read()
                result = self._frame(self.show(_room(fields), file=file).id, _room(fields))
            case "editMessageText":
                shown, content = self.find(fields["message_id"]), self._read(fields)
                if shown and (shown.text, shown.buttons) == content:
                    return failure(400, "Bad Request: message is not modified")
                self.change(shown, *content)
            case other:
                self.require(other == "answerCallbackQuery", f"there is no method {other}")
        return web.json_response({"ok": True, "result": result})

    async def _updates(self, request, fields):
        def waiting():
            numbered = enumerate(self.deliveries, 1)
            return [{"update_id": n, **it.payload} for n, it in numbered if not it.is_acknowledged]

        for delivery in self.deliveries[: int(fields.get("offset", 1)) - 1]:
            delivery.is_acknowledged = True
        return (await self.poll(request, int(fields.get("timeout", 0)), waiting))[:100]

    def _read(self, fields):
        self.require(fields["parse_mode"] == "HTML", "unknown parse mode")
        html = Html(fields["text"])
        self.require(html.is_balanced and html.tags <= TAGS, "cannot parse entities")
        self.require(utf16_length(html.text) <= 4096, "a message is too long")
        rows = json.loads(fields.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {key["text"]: key["callback_data"] for row in rows for key in row}
        self.require(all(len(it.encode()) <= 64 for it in buttons.values()), "a button is too long")
        return html.text, buttons


def _user(name):
    return {"id": int(name), "is_bot": False, "first_name": "Someone"}


def _room(fields):
    chat = fields["chat_id"]
    return Room(chat.removeprefix("-"), chat.startswith("-"), fields.get("message_thread_id", ""))
