"""All that the gateway must not forget, in one SQLite file that one process holds.

No method waits, so a `transaction` block is atomic for the other coroutines as well as on disk.
"""

import fcntl
import os
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ..options import Mode
from .config import Language
from .platform import File, Message, Place, Post, Rank

T = TypeVar("T")

#: Begins the id of a race's `Watch`.
RACE = "race:"
#: Longer than any platform goes on redelivering.
KEEP_SECONDS = 7 * 24 * 3600

SCHEMA = """
CREATE TABLE IF NOT EXISTS chats (
    key TEXT PRIMARY KEY, place TEXT NOT NULL, allowance INTEGER, state TEXT NOT NULL DEFAULT '{}');
-- `message` is null once it has been handled. The row stays, to recognise a redelivery.
CREATE TABLE IF NOT EXISTS inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, lane TEXT NOT NULL,
    message TEXT, time REAL NOT NULL);
CREATE INDEX IF NOT EXISTS unhandled ON inbox (lane, id) WHERE message IS NOT NULL;
-- `calls` counts the reasons to look at the task that have come since it was last seen done.
CREATE TABLE IF NOT EXISTS watches (
    id TEXT PRIMARY KEY, chat TEXT NOT NULL, calls INTEGER NOT NULL, state TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS watched ON watches (chat) WHERE calls > 0;
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, chat TEXT NOT NULL,
    rank INTEGER NOT NULL, tag TEXT, post TEXT, name TEXT, data BLOB, UNIQUE (chat, tag));
-- `message` is empty once the platform has refused to edit it.
CREATE TABLE IF NOT EXISTS posted (
    chat TEXT, tag TEXT, message TEXT NOT NULL, time REAL NOT NULL, PRIMARY KEY (chat, tag));
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL, time REAL);
"""


class StoreError(Exception):
    pass


class InUseError(StoreError):
    pass


@dataclass
class Chat:
    """What a chat has chosen. A setting that is `None` is as in the config."""

    #: Whether the daemon has been asked for a conversation from before this file.
    known: bool = False
    language: Language | None = None
    task: str | None = None
    #: It has no task until this race has a winner.
    race: str | None = None
    project: str | None = None
    agent: str | None = None
    model: str | None = None
    mode: Mode | None = None
    #: The CLI's own session, in which the next task goes on.
    session: str | None = None
    #: By command, what the numbers in its last list stand for.
    lists: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Asked:
    summary: str
    is_question: bool
    #: Its answer is among the events after this one.
    seq: int
    options: list[str]


@dataclass
class Told:
    """How much of a task its chat has been told."""

    #: The last turn whose answer has been posted.
    turn: int = 0
    #: The task's `seq` when its end was last posted.
    end: int = 0
    requests: dict[int, Asked] = field(default_factory=dict)
    artifacts: list[tuple[str, int]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: The race that it runs in. Until that is over, the race's follower tells of it.
    race: str | None = None


@dataclass(frozen=True)
class Watch:
    #: A task's id, or `RACE` and a race's.
    id: str
    chat: str
    calls: int
    told: Told


@dataclass(frozen=True)
class Received:
    id: int
    message: Message
    time: float


@dataclass(frozen=True)
class Pending:
    id: int
    key: str
    item: Post | File


@dataclass(frozen=True)
class Posted:
    message: str
    time: float


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _dump(value: object) -> str:
    return _adapter(type(value)).dump_json(value).decode()


def _load(kind: type[T], json: str) -> T:
    value: T = _adapter(kind).validate_json(json)
    return value


def _hold(path: Path) -> int:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(path.with_name(f"{path.name}.lock"), os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise InUseError(f"another gateway is running on {path}; stop it first") from None
    return lock


class Store:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._lock = None if read_only else _hold(path)
        try:
            if read_only:
                self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
                return
            # It holds the users' messages.
            path.touch(0o600)
            self._db = sqlite3.connect(path, isolation_level=None)
            self._db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} COMMIT;")
        except sqlite3.Error as error:
            raise StoreError(f"cannot open {path}: {error}") from error

    def close(self) -> None:
        self._db.close()
        if self._lock is not None:
            os.close(self._lock)

    @contextmanager
    def transaction(self, *, synced: bool = False) -> Iterator[None]:
        """Any commit outlasts the process. A `synced` one outlasts a power cut too."""
        self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchone()

    def _column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self._db.execute(query, values)]

    def _run(self, statement: str, *values: object) -> int:
        return self._db.execute(statement, values).rowcount

    def prune(self) -> None:
        old = time.time() - KEEP_SECONDS
        with self.transaction():
            self._run("DELETE FROM inbox WHERE time < ? AND message IS NULL", old)
            self._run("DELETE FROM notes WHERE time < ?", old)
            busy = "SELECT chat FROM watches WHERE calls > 0"
            self._run(f"DELETE FROM posted WHERE time < ? AND chat NOT IN ({busy})", old)

    # Chats

    def visit(self, place: Place, allowance: int | None) -> None:
        """Notes that someone has written there."""
        if not place.context and (earlier := self.place(place.key)):
            place = earlier
        self._run(
            "INSERT INTO chats (key, place, allowance) VALUES (?, ?, ?) ON CONFLICT (key)"
            " DO UPDATE SET place = excluded.place, allowance = excluded.allowance",
            *(place.key, _dump(place), allowance),
        )

    def place(self, chat: str) -> Place | None:
        row = self._one("SELECT place FROM chats WHERE key = ?", chat)
        return _load(Place, row[0]) if row else None

    def chat(self, chat: str) -> Chat:
        return _load(Chat, self._one("SELECT state FROM chats WHERE key = ?", chat)[0])

    def change_chat(self, chat: str, **changes: Any) -> None:
        state = replace(self.chat(chat), **changes)
        self._run("UPDATE chats SET state = ? WHERE key = ?", _dump(state), chat)

    def allowance(self, chat: str) -> int | None:
        """How many more messages the bot may send there, if that is limited."""
        left: int | None = self._one("SELECT allowance FROM chats WHERE key = ?", chat)[0]
        return left

    def spend(self, chat: str) -> None:
        self._run("UPDATE chats SET allowance = allowance - 1 WHERE key = ?", chat)

    def hold(self, chat: str) -> None:
        self._run("UPDATE chats SET allowance = 0 WHERE key = ?", chat)

    # The inbox

    def receive(self, message: Message) -> bool:
        """False if it has come before."""
        key = f"{message.place.platform}:{message.id}"
        insert = "INSERT OR IGNORE INTO inbox (key, lane, message, time) VALUES (?, ?, ?, ?)"
        return self._run(insert, key, message.place.key, _dump(message), time.time()) > 0

    def lanes(self) -> list[str]:
        return self._column("SELECT DISTINCT lane FROM inbox WHERE message IS NOT NULL")

    def unhandled(self, lane: str, limit: int) -> list[Received]:
        query = "SELECT id, message, time FROM inbox WHERE lane = ? AND message IS NOT NULL"
        rows = self._db.execute(f"{query} ORDER BY id LIMIT ?", (lane, limit))
        return [Received(row, _load(Message, message), at) for row, message, at in rows]

    def rewrite(self, row: int, message: Message, lane: str) -> None:
        self._run("UPDATE inbox SET message = ?, lane = ? WHERE id = ?", _dump(message), lane, row)

    def handled(self, row: int) -> None:
        self._run("UPDATE inbox SET message = NULL WHERE id = ?", row)

    # Tasks that chats follow

    def watch(self, watched: str, chat: str, told: Told) -> None:
        """Has it followed until it is done. `told` counts only if it is new here."""
        self._run(
            "INSERT INTO watches VALUES (?, ?, 1, ?) ON CONFLICT (id)"
            " DO UPDATE SET chat = excluded.chat, calls = calls + 1",
            *(watched, chat, _dump(told)),
        )

    def watched(self, watched: str) -> Watch | None:
        row = self._one("SELECT chat, calls, state FROM watches WHERE id = ?", watched)
        return Watch(watched, row[0], row[1], _load(Told, row[2])) if row else None

    def watches(self, chat: str | None = None) -> list[Watch]:
        """Those that are being followed now."""
        query = "SELECT id FROM watches WHERE calls > 0 AND chat = coalesce(?, chat) ORDER BY rowid"
        return [watch for it in self._column(query, chat) if (watch := self.watched(it))]

    def tasks_of(self, chat: str, limit: int) -> list[str]:
        query = f"SELECT id FROM watches WHERE chat = ? AND id NOT LIKE '{RACE}%'"
        return self._column(f"{query} ORDER BY rowid DESC LIMIT ?", chat, limit)

    def tell(self, watch: Watch, *, done: bool = False) -> None:
        """A call that has come since `watch` was read keeps it followed, even if `done`."""
        update = "UPDATE watches SET state = ?, calls = calls - ? WHERE id = ?"
        self._run(update, _dump(watch.told), watch.calls if done else 0, watch.id)

    # The outbox

    def enqueue(self, chat: str, item: Post | File) -> None:
        """A post takes the place of one with its tag that has not been sent yet."""
        if isinstance(item, File):
            fields: tuple[object, ...] = (None, None, item.name, item.data)
        else:
            fields = (item.tag or None, _dump(item), None, None)
        # The platform knows a repeat by its key, so a replacement keeps that of what may have gone.
        tag = item.tag if isinstance(item, Post) else ""
        key = uuid.uuid5(uuid.NAMESPACE_URL, f"{chat} {tag}") if tag else uuid.uuid4()
        insert = "INSERT OR REPLACE INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        self._run(insert, key.hex, chat, item.rank, *fields)

    def chats_with_posts(self) -> list[str]:
        return self._column("SELECT DISTINCT chat FROM outbox")

    def next_post(self, chat: str) -> Pending | None:
        query = "SELECT id, key, rank, post, name, data FROM outbox WHERE chat = ?"
        if not (found := self._one(f"{query} ORDER BY rank, id LIMIT 1", chat)):
            return None
        row, key, rank, post, name, data = found
        return Pending(row, key, _load(Post, post) if post else File(name, data, Rank(rank)))

    def replace_post(self, row: int, post: Post) -> None:
        update = "UPDATE outbox SET post = ?, name = NULL, data = NULL WHERE id = ?"
        self._run(update, _dump(post), row)

    def dequeue(self, row: int) -> None:
        self._run("DELETE FROM outbox WHERE id = ?", row)

    def posted(self, chat: str, tag: str) -> Posted | None:
        row = self._one("SELECT message, time FROM posted WHERE chat = ? AND tag = ?", chat, tag)
        return Posted(*row) if row else None

    def note_posted(self, chat: str, tag: str, posted: Posted) -> None:
        insert = "INSERT OR REPLACE INTO posted VALUES (?, ?, ?, ?)"
        self._run(insert, chat, tag, posted.message, posted.time)

    def backlog(self) -> tuple[int, int]:
        """The messages that wait to be handled, and those that wait to be sent."""
        unhandled = self._one("SELECT count(*) FROM inbox WHERE message IS NOT NULL")[0]
        return unhandled, self._one("SELECT count(*) FROM outbox")[0]

    # The adapters' notes

    def recall(self, name: str) -> str:
        return "".join(self._column("SELECT value FROM notes WHERE name = ?", name))

    def remember(self, name: str, value: str, *, for_ever: bool) -> None:
        now = None if for_ever else time.time()
        with self.transaction():
            self._run("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", name, value, now)
