"""Sends what the store holds for each chat: in order, within the limits, until it is taken."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from . import words
from .config import Language
from .document import plain, text_of
from .lanes import Lanes
from .layout import lay_out
from .pace import Pace
from .platform import (
    BusyError,
    FatalError,
    File,
    HeldError,
    Place,
    Platform,
    PlatformError,
    Post,
    Rank,
    RejectedError,
    platform_of,
)
from .store import Pending, Posted, Store

log = logging.getLogger(__name__)

#: Of a limited allowance, what extras must leave for the next answer.
RESERVED_SENDS = 5
LONGEST_PAUSE = 60
REFUSED_FILE = "refused.txt"


class Outbox:
    def __init__(
        self, store: Store, platforms: Mapping[str, Platform], language: Callable[[str], Language]
    ) -> None:
        self._store, self._platforms, self._language = store, platforms, language
        self._paces = {name: Pace(it.abilities.rates) for name, it in platforms.items()}
        self.lanes = Lanes(self._drain)

    def add(self, chat: str, *items: Post | File) -> None:
        """Call it in a transaction, with the step that the items tell of."""
        platform, language = self._platforms[platform_of(chat)], self._language(chat)
        for item in items:
            if isinstance(item, File) and not 0 < len(item.data) <= platform.abilities.file_bytes:
                item = _not_sent(item, language)
            for piece in lay_out(item, platform, language) if isinstance(item, Post) else [item]:
                self._store.enqueue(chat, piece)
            self.lanes.wake(chat)

    async def _drain(self, chat: str) -> None:
        pause = 0.5
        while (pending := self._store.next_post(chat)) and (place := self._store.place(chat)):
            left = self._store.allowance(chat)
            reserved = RESERVED_SENDS if pending.item.rank == Rank.EXTRA else 0
            if left is not None and left <= reserved:
                return
            try:
                await self._deliver(place, pending)
                pause = 0.5
            except HeldError as error:
                log.warning("%s: %s; the rest is held until someone writes there", chat, error)
                with self._store.transaction():
                    # A message that came meanwhile has brought a new allowance.
                    if self._store.place(chat) == place:
                        self._store.hold(chat)
            except RejectedError as error:
                log.warning("%s: %s", chat, error)
                with self._store.transaction():
                    self._fall_back(chat, pending)
            except (BusyError, FatalError) as error:
                log.warning("%s: %s; trying again", chat, error)
                pause = min(pause * 2, LONGEST_PAUSE)
                asked = error.retry_after if isinstance(error, BusyError) else None
                await asyncio.sleep(asked or pause)

    async def _deliver(self, place: Place, pending: Pending) -> None:
        """Sends it, unless it has to wait for its turn: by then another may be more urgent."""
        platform, item, chat = self._platforms[place.platform], pending.item, place.key
        tag = item.tag if isinstance(item, Post) else ""
        earlier = self._store.posted(chat, tag)
        if isinstance(item, Post) and not _can_show(platform, item, earlier):
            if item.rank == Rank.PROGRESS and not item.edit_only:
                with suppress(PlatformError):
                    await platform.show_typing(place)
            with self._store.transaction():
                self._store.dequeue(pending.id)
            return
        pace, is_urgent = self._paces[place.platform], item.rank != Rank.PROGRESS
        if wait := pace.take(place, time.monotonic(), is_edit=bool(earlier), is_urgent=is_urgent):
            await self.lanes.nap(chat, wait)
            return
        began, message = time.time(), ""
        try:
            if isinstance(item, File):
                await platform.send_file(place, item, pending.key)
            elif earlier:
                await platform.edit(place, earlier.message, item)
            else:
                message = await platform.send(place, item, pending.key)
        finally:
            pace.finish(place, time.monotonic(), is_edit=bool(earlier))
        with self._store.transaction():
            self._store.dequeue(pending.id)
            self._store.spend(chat)
            if tag and not earlier:
                self._store.note_posted(chat, tag, Posted(message, began))

    def _fall_back(self, chat: str, pending: Pending) -> None:
        item = pending.item
        if isinstance(item, Post) and (item.rank == Rank.PROGRESS or item.edit_only):
            # The message is gone or too old, so further edits would fail too.
            self._store.note_posted(chat, item.tag, Posted("", time.time()))
            self._store.dequeue(pending.id)
        elif simpler := _simpler(item, self._language(chat)):
            self._store.replace_post(pending.id, simpler[0])
            self.add(chat, *simpler[1:])
        else:
            self._store.dequeue(pending.id)


def _simpler(item: Post | File, language: Language) -> tuple[Post] | tuple[Post, File] | None:
    """What to try for what was rejected: plain text, then a file, and then nothing."""
    if isinstance(item, File):
        return None if item.name == REFUSED_FILE else (_not_sent(item, language),)
    unstyled, notice = plain(text_of(item.blocks)), plain(words.MESSAGE_REFUSED(language))
    if item.blocks != [unstyled]:
        return (replace(item, blocks=[unstyled]),)
    # Without its tag and buttons, nobody can approve what was never shown.
    file = File(REFUSED_FILE, unstyled.text.encode())
    return None if unstyled == notice else (Post([notice]), file)


def _not_sent(file: File, language: Language) -> Post:
    return Post([plain(words.FILE_NOT_SENT(language, name=file.name))], rank=file.rank)


def _can_show(platform: Platform, post: Post, earlier: Posted | None) -> bool:
    edits = platform.abilities.edits
    can_edit = edits == "all" or (edits == "progress" and post.rank == Rank.PROGRESS)
    if earlier:
        return can_edit and bool(earlier.message)
    return not post.edit_only and (can_edit or post.rank != Rank.PROGRESS)
