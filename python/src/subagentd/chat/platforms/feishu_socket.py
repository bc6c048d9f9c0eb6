"""The long connection of Feishu's SDK, which needs a thread of its own and cannot be stopped."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable
from typing import Any

from lark_channel import EventDispatcherHandler, LogLevel
from lark_channel.core.json import JSON
from lark_channel.event.callback.model.p2_card_action_trigger import P2CardActionTriggerResponse
from lark_channel.ws import Client

from ..config import FeishuAccount
from ..platform import BusyError

Json = dict[str, Any]

MESSAGE_EVENT = "im.message.receive_v1"
PRESS_EVENT = "card.action.trigger"

# Its own handler writes to stdout.
logging.getLogger("Lark").handlers.clear()


class _Client(Client):  # type: ignore[misc]
    """Tells of each sign of life, which the SDK keeps to itself."""

    heard: Callable[[], object]

    async def _handle_message(self, frame: bytes) -> None:
        self.heard()
        await super()._handle_message(frame)


class Socket:
    def __init__(
        self, account: FeishuAccount, take: Callable[[Json], None], alive: Callable[[], None]
    ) -> None:
        """`take` and `alive` run on this loop. An event is acknowledged if `take` returns."""
        self._loop, self._take = asyncio.get_running_loop(), take
        self._ended: asyncio.Future[BaseException] | None = None
        handler = EventDispatcherHandler.builder("", "")
        handler.register_p2_customized_event(MESSAGE_EVENT, self._hand_over)
        handler.register_p2_card_action_trigger(self._on_press)
        self._client = _Client(
            account.app_id,
            account.app_secret,
            LogLevel.WARNING,
            handler.build(),
            account.api,
            trust_env_proxy=True,
            handshake_timeout=15,
        )
        self._client.heard = lambda: self._loop.call_soon_threadsafe(alive)
        self._client.on_reconnected = self._client.heard

    def _on_press(self, pushed: Any) -> Any:
        self._hand_over(pushed)
        return P2CardActionTriggerResponse({})

    def _hand_over(self, pushed: Any) -> None:
        async def take() -> None:
            self._take(json.loads(JSON.marshal(pushed)))

        asyncio.run_coroutine_threadsafe(take(), self._loop).result()

    async def run(self) -> None:
        """Connects, or on a later call connects again. The SDK mends a closed connection itself."""
        if self._ended and not self._ended.done():
            self._client.request_reconnect()
        else:
            self._ended = self._loop.create_future()
            threading.Thread(target=self._serve, args=[self._ended], daemon=True).start()
        error = await asyncio.shield(self._ended)
        raise BusyError(f"Feishu refuses the connection: {error}")

    def _serve(self, ended: "asyncio.Future[BaseException]") -> None:
        try:
            self._client.start()
        except Exception as error:
            self._loop.call_soon_threadsafe(ended.set_result, error)
