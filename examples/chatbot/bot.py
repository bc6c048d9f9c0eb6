"""What the bot does, on any platform.

It stores nothing. A chat is a conversation of the daemon's, the task's `metadata` says which
message shows its progress, and a button carries the request that it answers. Webhooks bring the
rest, and the daemon repeats them until they are taken, so the bot may restart at any time.
"""

import asyncio
import base64
import hmac
import logging
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from aiohttp import web
from standardwebhooks.exceptions import WebhookVerificationError
from standardwebhooks.webhooks import Webhook

from . import wording
from .chat import BusyError, Button, Message, Platform, Reaction, RejectedError
from .daemon import Daemon, DaemonError, Json

log = logging.getLogger(__name__)

# A task, a request and the number of a choice: within Telegram's 64 bytes.
BUTTON = re.compile(r"([0-9a-f-]{36}):([0-9]+):([0-9]+)")


@dataclass(frozen=True)
class Bot:
    platform: Platform
    daemon: Daemon
    users: frozenset[str]
    #: Fields for each conversation's start: `agent`, `cwd`, `mode`.
    options: Json
    hook_url: str
    progress_every: str
    #: What was done lately. It only spares the chat some repeats, so it may be lost.
    done: deque[str] = field(default_factory=lambda: deque(maxlen=1000))
    #: By chat, so that edits land in the order in which they were made.
    editing: dict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    @property
    def secret(self) -> str:
        """Derived from the token, so that it outlasts a restart without being another setting."""
        key = hmac.digest(self.daemon.token.encode(), b"webhook", "sha256")
        return f"whsec_{base64.b64encode(key).decode()}"

    async def on_message(self, message: Message) -> None:
        if message.id in self.done:
            return
        if message.user not in self.users:
            log.warning("ignoring user %s, who is not in --allow", message.user)
            return
        try:
            reply = await self.obey(message)
        except DaemonError as error:
            reply = str(error)
        if reply:
            await self.platform.send(message.chat, self.fit(reply))
        self.done.append(message.id)

    async def obey(self, message: Message) -> str | None:
        path = f"/v1/conversations/{quote(f'{self.platform.name}:{message.chat}', safe='')}"
        task = await self.daemon.find(path)
        match message.text.strip():
            case "/start" | "/help":
                return wording.HELP
            case "/status" | "/stop" | "/new" if task is None:
                return "Nothing has been started here."
            case "/status" if task:
                return wording.status(task)
            case "/stop" | "/new" if task and message.order < task["metadata"].get("order", 0):
                # Delivered again, or late: it was not meant for what has been said since.
                return None
            case "/stop":
                return wording.status(await self.daemon.call("POST", f"{path}/stop"))
            case "/new":
                await self.daemon.call("DELETE", path)
                return "Your next message starts afresh."
            case _:
                await self.say(path, message, task)
                return None

    async def say(self, path: str, message: Message, before: Json | None) -> None:
        """Starts, steers, answers or resumes: the daemon knows which."""
        progress = await self.platform.send(message.chat, "Received.")
        body = {
            **self.options,
            "message": message.text,
            "metadata": {"chat": message.chat, "progress": progress, "order": message.order},
            "webhook": {
                "url": self.hook_url,
                "secret": self.secret,
                "progress": self.progress_every,
            },
        }
        try:
            key = f"{self.platform.name}:{message.id}"
            await self.daemon.call("POST", f"{path}/messages", body, key)
        except DaemonError as error:
            # A message that is delivered again has the same key, but a new `progress`.
            if error.code == "key_reused":
                await self.platform.delete(message.chat, progress)
            else:
                await self.platform.edit(message.chat, progress, self.fit(str(error)))
            return
        if before:
            # Later webhooks name the new progress message, so the earlier one gets its last words.
            ended = before["status"] in wording.FINISHED
            text = wording.status(before) if ended else "Continued below."
            with suppress(BusyError):
                await self.show(before, text, last=True)

    async def on_press(self, user: str, data: str) -> Reaction:
        if user not in self.users:
            return Reaction("You may not answer this.")
        if not (button := BUTTON.fullmatch(data)):
            return Reaction("This button is unknown.")
        path, request_id, choice = f"/v1/tasks/{button[1]}", int(button[2]), int(button[3])
        try:
            for asked in (await self.daemon.call("GET", path))["requests"]:
                if asked["request_id"] == request_id and choice < len(wording.choices(asked)):
                    label, answer = wording.choices(asked)[choice]
                    answer["actor"] = f"{self.platform.name}:{user}"
                    await self.daemon.call("POST", f"{path}/requests/{request_id}", answer)
                    return Reaction(label, self.fit(f"{asked['summary']}\n\nAnswered: {label}"))
        except DaemonError as error:
            return Reaction(str(error))
        return Reaction("This request is no longer open.")

    async def on_webhook(self, request: web.Request) -> web.Response:
        try:
            hook = Webhook(self.secret).verify(await request.read(), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            return web.Response(status=401)
        try:
            await self.report(request.headers["webhook-id"], hook["type"], **hook["data"])
        except BusyError as error:
            log.warning("%s; the daemon will repeat %s", error, hook["type"])
            return web.Response(status=503)
        except RejectedError as error:
            # Repeating it would only hold up the webhooks behind it.
            log.warning("%s; dropping %s", error, hook["type"])
        return web.Response(status=204)

    async def report(self, hook_id: str, kind: str, task: Json, event: Json) -> None:
        """`event` is what happened then; `task` is how things stand now."""
        rest = f"The rest is too long for a chat. It is in task {task['task_id']}."
        if kind == "task.turn_end":
            # A new message, because an edit notifies nobody.
            await self.post(hook_id, task, event["final"], rest)
        elif kind == "task.request":
            if any(asked["request_id"] == event["request_id"] for asked in task["requests"]):
                buttons = [
                    Button(label, f"{task['task_id']}:{event['request_id']}:{number}")
                    for number, (label, _) in enumerate(wording.choices(event))
                ]
                await self.post(hook_id, task, wording.request(event), rest, buttons)
        else:
            await self.show(task, wording.status(task))

    async def post(
        self, hook_id: str, task: Json, text: str, rest: str, buttons: Sequence[Button] = ()
    ) -> None:
        pieces = wording.pieces(text, self.platform.message_bytes, rest)
        for number, piece in enumerate(pieces, 1):
            if (step := f"{hook_id}/{number}") not in self.done:
                last = number == len(pieces)
                await self.platform.send(task["metadata"]["chat"], piece, buttons if last else ())
                self.done.append(step)

    async def show(self, task: Json, text: str, last: bool = False) -> None:
        chat, progress = task["metadata"]["chat"], task["metadata"]["progress"]
        async with self.editing[chat]:
            # A webhook that was already on its way must not undo the last edit.
            if (retired := f"{chat}/{progress}") in self.done:
                return
            if last:
                self.done.append(retired)
            # The text may be as it was, or someone may have deleted the message.
            with suppress(RejectedError):
                await self.platform.edit(chat, progress, self.fit(text))

    def fit(self, text: str) -> str:
        return wording.head(text, self.platform.message_bytes)
