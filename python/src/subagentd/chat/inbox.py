"""Stores each message before it is acknowledged, and handles a chat's messages one by one."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import replace

from ..errors import ApiError, NotFoundError
from . import commands, words
from .document import plain
from .exchange import DeclinedError, Exchange, Outcome
from .follow import told_so_far
from .lanes import Lanes
from .platform import Content, Message, Post
from .services import Services
from .store import Received

log = logging.getLogger(__name__)

#: How long a picture or a file waits for the words that go with it.
GATHER_SECONDS = 3
MOST_GATHERED = 30
#: How far the platform's clock may be behind this machine's.
CLOCK_SLACK = 10
ASIDE = " aside"
HAN = re.compile("[\u4e00-\u9fff]")


class Inbox:
    def __init__(self, services: Services, follow: Callable[[str], None]) -> None:
        self._services, self._store, self._follow = services, services.store, follow
        self.lanes = Lanes(self._drain)

    def receive(self, *messages: Message) -> None:
        """Returns once they are on disk."""
        if not (heard := [message for message in messages if self._is_listed(message)]):
            return
        with self._store.transaction(synced=True):
            for message in filter(self._store.receive, heard):
                place = message.place
                allowance = self._services.platforms[place.platform].abilities.allowance
                self._store.visit(place, allowance)
                self._note_language(place.key, message.content.text)
                self.lanes.wake(place.key)
                # What was held may go now.
                self._services.outbox.lanes.wake(place.key)

    def _is_listed(self, message: Message) -> bool:
        account = self._services.config.accounts[message.place.platform]
        if not (listed := message.user in account.admins or message.user in account.users):
            log.warning("%s: ignoring user %r, who is not listed", account.platform, message.user)
        return listed

    def _note_language(self, chat: str, text: str) -> None:
        """Once Chinese, always Chinese: an English error that is pasted in changes nothing."""
        if HAN.search(text):
            self._store.change_chat(chat, language="zh")
        elif re.match(r"[A-Za-z]+ ", text) and not self._store.chat(chat).language:
            self._store.change_chat(chat, language="en")

    async def _drain(self, lane: str) -> None:
        while waiting := self._store.unhandled(lane, MOST_GATHERED):
            batch, deadline = _gather(waiting)
            if (left := deadline - time.time()) > 0:
                await self.lanes.nap(lane, min(left, GATHER_SECONDS))
                continue
            message = _join([it.message for it in batch])
            wrote_at = min(batch[0].time, (message.sent_at or batch[0].time) + CLOCK_SLACK)
            self._commit(batch, await self._handle(message, wrote_at, lane.endswith(ASIDE)))

    async def _handle(self, message: Message, wrote_at: float, is_aside: bool) -> Exchange:
        services, chat, has_warned = self._services, message.place.key, False
        exchange = Exchange(services, message, wrote_at, is_aside)

        def warn() -> None:
            nonlocal has_warned
            if not has_warned and exchange.platform.abilities.allowance is None:
                has_warned = True
                with self._store.transaction():
                    services.outbox.add(chat, Post([plain(words.DAEMON_AWAY(exchange.language))]))

        async def attempt() -> None:
            await self.adopt_conversation(chat)
            exchange.begin()
            await exchange.take_up_winner()
            await commands.obey(exchange)

        try:
            await services.insist(attempt, warn)
        except DeclinedError as error:
            exchange.show(plain(str(error)))
        except ApiError as error:
            exchange.say(words.REFUSED, why=error)
        except Exception:
            # Trying again would fail again, and block the chat for ever.
            log.exception("%s: cannot handle message %s", chat, message.id)
            exchange.outcome = Outcome()
            exchange.say(words.FAULT)
        return exchange

    async def adopt_conversation(self, chat: str) -> None:
        """Takes over the task that the chat had before this store knew the chat."""
        if self._store.chat(chat).known:
            return
        try:
            task = await self._services.daemon.conversation(chat)
        except NotFoundError:
            task = None
        with self._store.transaction():
            self._store.change_chat(chat, known=True, task=task and task.task_id)
            if task:
                self._store.watch(task.task_id, chat, told_so_far(task))
                self._follow(task.task_id)

    def _commit(self, batch: list[Received], exchange: Exchange) -> None:
        outcome, chat = exchange.outcome, exchange.key
        with self._store.transaction():
            for received in batch:
                self._store.handled(received.id)
            if outcome.command is not None:
                lane = chat + ASIDE * outcome.aside
                content = replace(exchange.message.content, text=outcome.command)
                self._store.rewrite(batch[0].id, replace(exchange.message, content=content), lane)
                self.lanes.wake(lane)
            self._store.change_chat(chat, **exchange.chat_changes)
            self._services.outbox.add(chat, *outcome.posts)
            for watched, told in outcome.watches.items():
                self._store.watch(watched, chat, told)
                self._follow(watched)


def _gather(waiting: list[Received]) -> tuple[list[Received], float]:
    """The messages that make one, and until when another could join them.

    It goes only by what is stored, so after a crash the same messages are joined again.
    """
    batch = waiting[:1]
    while not (last := batch[-1]).message.content.text and last.message.content.attachments:
        deadline = last.time + GATHER_SECONDS
        if len(batch) == len(waiting):
            return batch, deadline if len(batch) < MOST_GATHERED else 0
        following = waiting[len(batch)]
        is_own = following.message.user == last.message.user
        if following.time > deadline or not is_own or commands.parse(following.message):
            break
        batch.append(following)
    return batch, 0


def _join(messages: list[Message]) -> Message:
    attachments = [it for message in messages for it in message.content.attachments]
    quote = next((it.quote for it in messages if it.quote), None)
    return replace(
        messages[0], content=Content(messages[-1].content.text, attachments), quote=quote
    )
