"""Feishu's Open API, its long connection, and the making of an app from a scanned code."""

import json

from aiohttp import web
from lark_channel.ws.pb.pbbp2_pb2 import Frame

from .base import ADMIN, BROKEN, REJECTED, THROTTLED, Limit, RefusedError, Room, StandIn
from .markup import mentions_everyone, read_markdown

APP_ID, APP_SECRET = "cli_dummy", "dummy"
CONTROL, DATA = 0, 1
MESSAGES = "/open-apis/im/v1/messages"


def success(**data):
    return web.json_response({"code": 0, "msg": "success", "data": data})


def failure(code, why):
    return web.json_response({"code": code, "msg": why}, status=400)


class Feishu(StandIn):
    name = "feishu"
    limits = (Limit(5, 1), Limit(50, 1, "bot"), Limit(1000, 60, "bot"))

    def __init__(self):
        self.token, self.is_scanned = "t-first", False
        self._by_uuid, self._names, self._groups = {}, {}, set()
        super().__init__()

    def settings(self):
        return {"app_id": APP_ID, "app_secret": APP_SECRET, "api": self.url}

    def routes(self):
        def signed_in(handler):
            async def checked(request):
                if request.headers.get("Authorization") != f"Bearer {self.token}":
                    return failure(99991663, "invalid access token")
                return await handler(request)

            return checked

        return [
            web.post("/oauth/v1/app/registration", self.register),
            web.post("/open-apis/auth/v3/tenant_access_token/internal", self.sign_in),
            web.post("/callback/ws/endpoint", self.endpoint),
            web.get("/socket", self.socket),
            web.get("/open-apis/bot/v3/info", signed_in(self.about)),
            web.post("/open-apis/im/v1/{kind:file|image}s", signed_in(self.upload)),
            web.post(MESSAGES, signed_in(self.create)),
            web.post(MESSAGES + "/om_{id}/reply", signed_in(self.create)),
            web.patch(MESSAGES + "/om_{id}", signed_in(self.patch)),
            web.get(MESSAGES + "/om_{id}", signed_in(self.get)),
            web.get(MESSAGES + "/om_{id}/resources/{key}", signed_in(self.download)),
        ]

    def refusal(self, how):
        return {
            THROTTLED: failure(230020, "frequency limit"),
            BROKEN: web.Response(status=502, text="Bad Gateway"),
            REJECTED: failure(230099, "failed to create card content"),
        }[how]

    def message(self, said):
        kind, content = self._content(said)
        fields = {
            "message_id": f"om_{said.id}",
            "chat_id": f"oc_{said.room.name}",
            "chat_type": "group" if said.room.group else "p2p",
            "create_time": str(int(said.time * 1000)),
            "message_type": kind,
            "content": json.dumps(content),
        }
        if said.room.group:
            self._groups.add(said.room.name)
        if said.room.thread:
            fields["thread_id"] = said.room.thread
        if said.quote:
            fields["parent_id"] = f"om_{said.quote.id}"
        if said.mentions_bot:
            fields["mentions"] = [{"key": "@_user_1", "id": {"open_id": "ou_bot"}, "name": "Bot"}]
        event = {"sender": {"sender_id": {"open_id": said.user}}, "message": fields}
        return self._event("im.message.receive_v1", event)

    def _content(self, said):
        if said.is_voice:
            return "audio", {"file_key": self.keep(b"opus"), "speech_to_text": said.text}
        if said.file and not said.has_picture:
            return "file", {"file_key": self.keep(said.file[1]), "file_name": said.file[0]}
        if said.file and not said.text:
            return "image", {"image_key": self.keep(said.file[1])}
        if not (said.file or said.code):
            return "text", {"text": "@_user_1 " * said.mentions_bot + said.text}
        mention = [{"tag": "at", "user_id": "@_user_1", "user_name": "Bot"}] * said.mentions_bot
        last = {"tag": "code_block", "language": "RUST", "text": said.code}
        if said.file:
            last = {"tag": "img", "image_key": self.keep(said.file[1])}
        lines = [[*mention, {"tag": "text", "text": said.text}], [last]]
        return "post", {"title": "", "content": lines}

    def pressing(self, shown, data, user):
        card = {"open_chat_id": f"oc_{shown.room.name}", "open_message_id": f"om_{shown.id}"}
        event = {"operator": {"open_id": user}, "action": {"tag": "button", "value": data}}
        return self._event("card.action.trigger", {**event, "context": card})

    def _event(self, kind, event):
        header = {"event_id": f"ev_{self.number()}", "event_type": kind, "app_id": APP_ID}
        return {"schema": "2.0", "header": header, "event": event}

    async def register(self, request):
        match (await request.post())["action"]:
            case "init":
                reply = {"supported_auth_methods": ["client_secret"]}
            case "begin":
                reply = {"device_code": "d", "interval": 0.05}
                reply["verification_uri_complete"] = f"{self.url}/page?user_code=u"
            case "poll" if self.is_scanned:
                reply = {"client_id": APP_ID, "client_secret": APP_SECRET}
                reply["user_info"] = {"open_id": ADMIN, "tenant_brand": "feishu"}
            case "poll":
                return web.json_response({"error": "authorization_pending"}, status=400)
        return web.json_response(reply)

    async def sign_in(self, request):
        if json.loads(await request.read()) != {"app_id": APP_ID, "app_secret": APP_SECRET}:
            return web.json_response({"code": 10014, "msg": "app secret invalid"})
        return web.json_response({"code": 0, "tenant_access_token": self.token, "expire": 7200})

    async def about(self, _):
        return web.json_response({"code": 0, "bot": {"open_id": "ou_bot", "app_name": "Bot"}})

    async def endpoint(self, _):
        timing = dict.fromkeys(["ReconnectInterval", "ReconnectNonce", "PingInterval"], 1)
        url = f"ws://{self.host}/socket?device_id=1&service_id=1"
        return success(URL=url, ClientConfig={"ReconnectCount": -1, **timing})

    async def socket(self, request):
        async def hear(socket, data):
            frame = Frame.FromString(data)
            if frame.method == CONTROL:
                await socket.send_bytes(_frame(CONTROL, b"", type="pong"))
            elif json.loads(frame.payload)["code"] == 200:
                number = next(it.value for it in frame.headers if it.key == "message_id")
                self.deliveries[int(number)].is_acknowledged = True

        async def push(socket, number):
            payload = json.dumps(self.deliveries[number].payload).encode()
            headers = {"message_id": str(number), "trace_id": "t", "sum": "1", "seq": "0"}
            await socket.send_bytes(_frame(DATA, payload, type="event", **headers))

        return await self.converse(request, hear, push)

    async def upload(self, request):
        kind, fields = request.match_info["kind"], await request.post()
        key = self.keep(fields[kind].file.read())
        self._names[key] = fields.get("file_name", "image.png")
        return success(**{f"{kind}_key": key})

    async def download(self, request):
        return web.Response(body=self.blobs[request.match_info["key"]])

    async def get(self, request):
        kind, content = self._content(self.said[int(request.match_info["id"])])
        return success(items=[{"msg_type": kind, "body": {"content": json.dumps(content)}}])

    async def create(self, request):
        fields = await self._fields(request)
        if not (shown := self._by_uuid.get(fields["uuid"])):
            room, content = self._room(request, fields), json.loads(fields["content"])
            if fields["msg_type"] == "interactive":
                shown = self.show(room, *self._read(content))
            else:
                key = content[f"{fields['msg_type']}_key"]
                shown = self.show(room, file=(self._names[key], self.blobs[key]))
            self._by_uuid[fields["uuid"]] = shown
            await self.unless_stalled(shown)
        return success(message_id=f"om_{shown.id}")

    def _room(self, request, fields):
        if not (number := request.match_info.get("id")):
            name = fields["receive_id"].removeprefix("oc_")
            return Room(name, name in self._groups)
        if not (replied := self.said.get(int(number)) or self.find(number)):
            raise RefusedError(REJECTED)
        return replied.room

    async def patch(self, request):
        card = json.loads((await self._fields(request))["content"])
        self.change(self.find(request.match_info["id"]), *self._read(card))
        return success()

    async def _fields(self, request):
        self.require(len(await request.read()) <= 30_000, "a card is too large")
        return await request.json()

    def _read(self, card):
        self.require(card["config"]["update_multi"], "such a card cannot be edited")
        body, *buttons = card["body"]["elements"]
        self.require(not mentions_everyone(body["content"]), "a message mentions everyone")
        values = {it["text"]["content"]: it["behaviors"][0]["value"] for it in buttons}
        return read_markdown(body["content"]), values


def _frame(method, payload, **headers):
    frame = Frame(SeqID=0, LogID=0, service=1, method=method, payload=payload)
    for key, value in headers.items():
        frame.headers.add(key=key, value=value)
    return frame.SerializeToString()
