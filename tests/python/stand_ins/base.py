"""What the platforms have in common: users who write, messages that show, limits and faults.

A stand-in serves on a thread of its own. Tests call its plain methods, and it runs the coroutines.
"""

import asyncio
import itertools
import socket
import threading
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web
from harness import PATIENCE, eventually

ADMIN, USER, STRANGER = "1001", "2002", "6006"
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
#: The ways to refuse: for now, with a fault of the server's, and for good.
THROTTLED, BROKEN, REJECTED = "throttled", "broken", "rejected"


@dataclass(frozen=True)
class Room:
    """A group or a thread in it, or else the direct chat of the user of that name."""

    name: str
    group: bool = False
    thread: str = ""


@dataclass
class Said:
    """A user's message."""

    id: int
    user: str
    room: Room
    text: str
    mentions_bot: bool = False
    #: Its name and content.
    file: tuple | None = None
    quote: "Said | None" = None
    #: The text is the transcript of a voice message.
    is_voice: bool = False
    #: A block of code after the text, as the app's editor makes it.
    code: str = ""
    time: float = field(default_factory=time.time)

    @property
    def has_picture(self):
        return bool(self.file) and self.file[1] == PICTURE


@dataclass
class Shown:
    """A message of the bot's, as a reader sees it."""

    id: int
    room: Room
    text: str = ""
    #: The data of each, by its label.
    buttons: dict = field(default_factory=dict)
    file: tuple | None = None
    edits: int = 0


@dataclass
class Delivery:
    payload: dict
    said: Said | None = None
    is_acknowledged: bool = False


@dataclass(frozen=True)
class Limit:
    count: int
    seconds: float
    per: str = "chat"
    calls: tuple = ("send", "edit")


class RefusedError(Exception):
    def __init__(self, how):
        self.how = how


class StandIn:
    name: str
    limits = ()
    has_groups = has_threads = has_buttons = edits_progress = redelivers = True
    transcribes = has_code_editor = True

    def __init__(self):
        self.shown, self.said, self.deliveries, self.blobs = [], {}, [], {}
        #: What the bot has done that the platform forbids, and its calls that came too fast.
        self.violations, self.hurried = [], []
        self.connections = 0
        self._numbers, self._calls = itertools.count(1), defaultdict(list)
        self._faults, self._stall, self._links, self._silenced = [], None, [], []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._serve())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    async def _serve(self):
        self._news = asyncio.Condition()
        app = web.Application(middlewares=[self._refusals], client_max_size=1 << 27)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{'https' if self.tls() else 'http'}://{self.host}"
        await web.SockSite(self._runner, listener, ssl_context=self.tls()).start()

    def close(self):
        self.disconnect()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def tls(self):
        return None

    # What users do

    def say(self, text, user=ADMIN, room=None, mention=True, **parts):
        room = room or Room(user)
        said = Said(self.number(), user, room, text, mention and room.group, **parts)
        self.said[said.id] = said
        return self.deliver(self.message(said), said)

    def press(self, shown, label, user=ADMIN):
        """Where there are no buttons, types what the message says to."""
        if self.has_buttons:
            return self.deliver(self.pressing(shown, shown.buttons[label], user))
        return self.say(shown.buttons[label], user, shown.room)

    def deliver(self, payload, said=None):
        async def announce():
            self.deliveries.append(delivery)
            await self._announce()

        delivery = Delivery(payload, said)
        self._run(announce())
        return delivery

    def redeliver(self, delivery):
        return self.deliver(delivery.payload, delivery.said)

    def group(self):
        return Room("700", group=True)

    # What they see

    def texts(self, words=""):
        return [it.text for it in self.shown if words in it.text]

    def shows(self, words, after=0):
        """Waits for a message with these words, among those after the first `after`."""
        return self._find(repr(words), lambda it: words in it.text, after)

    def offers(self, label, after=0):
        return self._find(f"the button {label}", lambda it: label in it.buttons, after)

    def sends_file(self, ending):
        return self._find(ending, lambda it: it.file and it.file[0].endswith(ending), 0).file[1]

    def reply_to(self, text, words, **how):
        count = len(self.shown)
        self.say(text, **how)
        return self.shows(words, after=count)

    def _find(self, what, matches, after):
        return eventually(what, lambda: next(filter(matches, self.shown[after:]), None))

    # Faults

    def refuse(self, how, words, times=1):
        """Refuses the next messages that have these words."""
        self._faults += [(how, words)] * times

    def stall(self, words):
        """Shows the next message that has these words, but never answers that call."""
        self._stall = words

    def disconnect(self):
        async def abort():
            for transport in self._links:
                transport.abort()

        self._run(abort())

    def go_silent(self):
        """The present connections stay open, and carry nothing more."""
        self._silenced += eventually("a connection", lambda: list(self._links))

    @property
    def is_connected(self):
        return any(it not in self._silenced and not it.is_closing() for it in self._links)

    # For the platforms

    def number(self):
        return next(self._numbers)

    def keep(self, content):
        self.blobs[key := f"blob{self.number()}"] = content
        return key

    def find(self, number):
        return next((it for it in self.shown if it.id == int(number)), None)

    def require(self, holds, rule):
        if not holds:
            self.violations.append(rule)
            raise RefusedError(REJECTED)

    def _admit(self, call, room, text):
        now, windows = time.monotonic(), []
        for limit in self.limits:
            if call in limit.calls and (room.group or limit.per != "group"):
                windows.append(times := self._calls[limit, limit.per == "bot" or room.name])
                if len(times) >= limit.count and times[-limit.count] > now - limit.seconds:
                    self.hurried.append(limit)
                    raise RefusedError(THROTTLED)
        if fault := next((it for it in self._faults if it[1] in text), None):
            self._faults.remove(fault)
            raise RefusedError(fault[0])
        for times in windows:
            times.append(now)

    def show(self, room, text="", buttons=None, file=None):
        self.require(text.strip() or file, "a message is empty")
        self._admit("send", room, file[0] if file else text)
        self.shown.append(shown := Shown(self.number(), room, text, buttons or {}, file))
        return shown

    async def unless_stalled(self, shown):
        if self._stall and self._stall in shown.text:
            self._stall = None
            await asyncio.Future()

    def change(self, shown, text, buttons=None):
        if shown is None:
            raise RefusedError(REJECTED)
        self._admit("edit", shown.room, text)
        shown.text, shown.buttons, shown.edits = text, buttons or {}, shown.edits + 1

    @web.middleware
    async def _refusals(self, request, handler):
        try:
            return await handler(request)
        except RefusedError as refused:
            return self.refusal(refused.how)
        except ConnectionError:
            return web.Response(status=499)
        except Exception:
            self.violations.append(f"{request.path}: {traceback.format_exc()}")
            raise

    async def _announce(self):
        async with self._news:
            self._news.notify_all()

    def _connect(self, request):
        if (transport := request.transport) not in self._links:
            self._links = [*(it for it in self._links if not it.is_closing()), transport]
            self.connections += 1
        return transport

    async def poll(self, request, seconds, waiting):
        """A long poll: what `waiting` gives, once that is something or the time is over."""
        transport = self._connect(request)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._news:
                await self._news.wait_for(waiting)
        if transport in self._silenced:
            await asyncio.Future()
        return waiting()

    async def converse(self, request, hear, push):
        """A socket: `push` gets what is not acknowledged yet, and `hear` what the bot sends."""
        socket = web.WebSocketResponse(autoping=False, autoclose=False, max_msg_size=0)
        await socket.prepare(request)
        transport = self._connect(request)

        async def feed():
            for number in itertools.count():
                async with self._news:
                    await self._news.wait_for(lambda n=number: len(self.deliveries) > n)
                if not (self.deliveries[number].is_acknowledged or transport in self._silenced):
                    await push(socket, number)

        feeding = asyncio.create_task(feed())
        try:
            async for frame in socket:
                if transport in self._silenced:
                    continue
                if frame.type == web.WSMsgType.PING:
                    await socket.pong(frame.data)
                elif frame.type in (web.WSMsgType.TEXT, web.WSMsgType.BINARY):
                    await hear(socket, frame.data)
        finally:
            feeding.cancel()
        return socket
