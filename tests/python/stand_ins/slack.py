"""Slack's Web API and Socket Mode."""

import html
import json
import re

from aiohttp import web

from .base import BROKEN, REJECTED, THROTTLED, Limit, Room, StandIn

BOT_TOKEN, APP_TOKEN = "xoxb-dummy", "xapp-dummy"


def failure(code, status=200, **headers):
    return web.json_response({"ok": False, "error": code}, status=status, headers=headers)


class Slack(StandIn):
    name = "slack"
    limits = (Limit(3, 3, calls=("send",)), Limit(50, 60, "bot", ("edit",)))

    def settings(self):
        return {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN, "api": f"{self.url}/api"}

    def routes(self):
        return [
            web.route("*", "/api/{method}", self.call),
            web.get("/socket", self.socket),
            web.get("/files/{key}", self.download),
            web.post("/upload/{key}", self.upload),
        ]

    def refusal(self, how):
        return {
            THROTTLED: failure("ratelimited", 429, **{"Retry-After": "1"}),
            BROKEN: web.Response(status=503, text="<html>Unavailable</html>"),
            REJECTED: failure("invalid_blocks"),
        }[how]

    def group(self):
        """A thread, since each mention in the channel itself begins one."""
        return Room("700", group=True, thread="1.000000")

    def message(self, said):
        kind = "app_mention" if said.mentions_bot else "message"
        return {"type": "events_api", "payload": {"event": {"type": kind, **self._said(said)}}}

    def _said(self, said):
        text = _escaped(said.text + (f"\n```{said.code}```" if said.code else ""))
        event = {"user": said.user, "channel": _channel(said.room), "ts": stamp(said)}
        event["text"] = f"<@UBOT> {text}" if said.mentions_bot else text
        if said.room.thread:
            event["thread_ts"] = said.room.thread
        if said.quote:
            event["attachments"] = [{"is_share": True, "text": _escaped(said.quote.text)}]
        if said.is_voice:
            clip = {"transcription": {"preview": {"content": said.text, "has_more": False}}}
            event |= {"text": "", "subtype": "file_share", "files": [clip]}
        if said.file:
            name, content = said.file
            url = f"{self.url}/files/{self.keep(content)}"
            file = {"name": name, "size": len(content), "url_private_download": url}
            event |= {"subtype": "file_share", "files": [file]}
        return event

    def pressing(self, shown, data, user):
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "channel": {"id": _channel(shown.room)},
            "message": {"thread_ts": shown.room.thread} if shown.room.thread else {},
            "actions": [{"value": data, "action_ts": f"2.{self.number():06}"}],
        }
        return {"type": "interactive", "payload": payload}

    def slash(self, text, user):
        payload = {"channel_id": _channel(Room(user)), "user_id": user, "text": text}
        payload["trigger_id"] = str(self.number())
        return self.deliver({"type": "slash_commands", "payload": payload})

    async def socket(self, request):
        async def hear(_, data):
            self.deliveries[int(json.loads(data)["envelope_id"])].is_acknowledged = True

        async def push(socket, number):
            await socket.send_json({"envelope_id": str(number), **self.deliveries[number].payload})

        return await self.converse(request, hear, push)

    async def download(self, request):
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            return web.Response(status=302, headers={"Location": "/sign-in"})
        return web.Response(body=self.blobs[request.match_info["key"]])

    async def upload(self, request):
        self.blobs[request.match_info["key"]] = await request.read()
        return web.Response(text="OK")

    async def call(self, request):
        method, is_json = request.match_info["method"], request.content_type == "application/json"
        fields = {**request.query, **await (request.json() if is_json else request.post())}
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return failure("invalid_auth")
        return web.json_response({"ok": True, **await self._answer(method, fields)})

    async def _answer(self, method, fields):
        match method:
            case "auth.test":
                return {"user_id": "UBOT", "user": "the_bot"}
            case "apps.connections.open":
                return {"url": f"ws://{self.host}/socket"}
            case "chat.postMessage":
                shown = self.show(_room(fields["channel"], fields), *self._read(fields))
                await self.unless_stalled(shown)
                return {"ts": f"3.{shown.id:06}"}
            case "chat.update":
                self.require(len(fields["text"].encode()) <= 4000, "an edit is too long")
                self.change(self.find(fields["ts"].partition(".")[2]), *self._read(fields))
            case "conversations.replies":
                root = self.said.get(int(fields["ts"].partition(".")[2]))
                return {"messages": [self._said(root) if root else {"text": ""}]}
            case "files.getUploadURLExternal":
                key = self.keep(b"")
                return {"file_id": key, "upload_url": f"{self.url}/upload/{key}"}
            case "files.completeUploadExternal":
                (file,) = json.loads(fields["files"])
                room = _room(fields["channel_id"], fields)
                self.show(room, file=(file["title"], self.blobs[file["id"]]))
                return {"files": [file]}
            case _:
                self.require(False, f"there is no method {method}")
        return {}

    def _read(self, fields):
        self.require(not re.search("<[!@]", fields["text"]), "a message mentions someone")
        self.require(not fields.get("link_names"), "a message may mention someone")
        body, *actions = fields["blocks"]
        parts = [part["elements"] for part in body["elements"]]
        for element in (it for part in parts for it in part):
            self.require(element["type"] in ("text", "link") and element["text"], "invalid block")
        text = "\n".join("".join(it["text"] for it in part) for part in parts)
        self.require(len(text) <= 12_000, "a message is too long")
        buttons = {it["text"]["text"]: it["value"] for row in actions for it in row["elements"]}
        self.require(all(len(label) <= 75 for label in buttons), "a button is too long")
        return text, buttons


def stamp(said):
    return f"{int(said.time)}.{said.id:06}"


def _escaped(text):
    return html.escape(text, quote=False)


def _channel(room):
    return ("C" if room.group else "D") + room.name


def _room(channel, fields):
    return Room(channel[1:], channel.startswith("C"), fields.get("thread_ts") or "")
