"""Learns the first admin's id: it is whoever sends the bot a code that only this terminal shows."""

import asyncio
import secrets
from typing import Any

from ..config import narrow
from ..platform import BusyError, Message, Platform
from .terminal import show_code


class _Listener:
    """A `Link` that keeps nothing."""

    def __init__(self, code: str) -> None:
        self._code = code
        self.sender: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def receive(self, *messages: Message) -> None:
        for message in messages:
            if self._code in narrow(message.content.text).split() and not self.sender.done():
                self.sender.set_result(message.user)

    def alive(self) -> None:
        pass

    def is_admin(self, user: str) -> bool:
        return False

    def recall(self, name: str) -> str:
        return ""

    def remember(self, name: str, value: str, *, for_ever: bool = False) -> None:
        pass


async def pair(platform: Platform, bot: str) -> str:
    code = f"{secrets.randbelow(10**8):08}"
    if platform.name == "telegram":
        url = f"https://t.me/{bot.removeprefix('@')}?start={code}"
        show_code(url, "Scan this with your phone, and press Start.")
    print(f"To become its admin, send the bot this code: {code}", flush=True)
    listener = _Listener(code)
    listening = asyncio.create_task(platform.listen(listener))
    try:
        either: list[asyncio.Future[Any]] = [listening, listener.sender]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not listener.sender.done():
            listening.result()
            raise BusyError("the connection has closed; run this again")
        # For the acknowledgement to go out, or the gateway would take the code for a prompt.
        await asyncio.wait([listening], timeout=1)
        return listener.sender.result()
    finally:
        listening.cancel()
        await asyncio.gather(listening, return_exceptions=True)
