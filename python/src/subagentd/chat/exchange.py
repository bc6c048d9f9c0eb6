"""One message being handled. What comes of it is noted here, and committed in one piece."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

from ..errors import NotFoundError
from ..models import Task
from . import words
from .document import Block, plain
from .platform import File, Message, Post
from .services import Services
from .store import Told
from .words import Phrase


class DeclinedError(Exception):
    """The gateway will not do it, and the text says why in the chat's language."""


@dataclass
class Outcome:
    posts: list[Post | File] = field(default_factory=list)
    #: Tasks and races to follow, with what the chat knows of those that are new.
    watches: dict[str, Told] = field(default_factory=dict)
    #: The message is to be handled again, as this command. That pins down what it means, so
    #: that after a crash it cannot come to mean a later request or later work.
    command: str | None = None
    #: The command may take long, so it must not hold up the chat's other messages.
    aside: bool = False


class Exchange:
    def __init__(self, services: Services, message: Message, time: float, is_aside: bool) -> None:
        """`time` is when the user wrote it, at the latest."""
        self.services, self.message, self.time, self.is_aside = services, message, time, is_aside
        self.config, self.store, self.daemon = services.config, services.store, services.daemon
        self.key = message.place.key
        self.platform = services.platforms[message.place.platform]
        self.is_admin = message.user in self.config.accounts[self.platform.name].admins
        self.actor = f"{self.platform.name}:{message.user}"
        self.idempotency_key = f"{self.platform.name}:{message.id}"
        self.language = services.language(self.key)
        #: Kept from one attempt to the next, as the daemon may be away longer than a link lasts.
        self.downloads: dict[str, File] = {}
        self.begin()

    def begin(self) -> None:
        """Starts an attempt, with nothing left of the last."""
        #: A copy, of which the changes are committed.
        self.chat = self.store.chat(self.key)
        self._chat_before = deepcopy(self.chat)
        self.outcome = Outcome()
        # Another chat may have switched to its task.
        if (watch := self.store.watched(self.chat.task or "")) and watch.chat != self.key:
            self.chat.task = None

    @property
    def chat_changes(self) -> dict[str, object]:
        before = vars(self._chat_before)
        return {name: value for name, value in vars(self.chat).items() if value != before[name]}

    def show(self, *blocks: Block) -> None:
        self.outcome.posts.append(Post(list(blocks)))

    def say(self, phrase: Phrase, /, **fields: object) -> None:
        self.show(plain(phrase(self.language, **fields)))

    def declined(self, phrase: Phrase, /, **fields: object) -> DeclinedError:
        return DeclinedError(phrase(self.language, **fields))

    def require_admin(self) -> None:
        if not self.is_admin:
            raise self.declined(words.ADMINS_ONLY)

    async def current_task(self) -> Task | None:
        try:
            return await self.daemon.status(self.chat.task) if self.chat.task else None
        except NotFoundError:
            self.chat.task = None
            return None

    async def task(self, named: str = "") -> Task:
        """The chat's task, or the one named. Only an admin may name another chat's."""
        task = await self.daemon.status(named) if named else await self.current_task()
        if task is None:
            raise self.declined(words.RACING if self.chat.race else words.NO_TASK)
        watch = self.store.watched(task.task_id)
        if watch is None or watch.chat != self.key:
            self.require_admin()
        return task

    async def close_conversation(self) -> None:
        """Stops the chat's task or race, and has the next message start another."""
        if self.chat.race:
            with suppress(NotFoundError):
                await self.daemon.stop_race(self.chat.race)
        with suppress(NotFoundError):
            await self.daemon.forget_conversation(self.key)
        self.chat.task = self.chat.race = self.chat.session = None

    async def take_up_winner(self) -> None:
        """Once the chat's race is over, the chat talks to its winner."""
        if not self.chat.race:
            return
        with suppress(NotFoundError):
            if not (race := await self.daemon.race(self.chat.race)).is_done:
                return
            watch = self.store.watched(race.winner or "")
            if watch and watch.chat == self.key:
                await self.daemon.point_conversation(self.key, watch.id)
                self.chat.task = watch.id
        self.chat.race = None

    def pick(self, command: str, typed: str) -> str:
        """What a number stands for in the last list of that command; any other text as it is."""
        listed = dict(enumerate(self.chat.lists.get(command, []), 1))
        return listed.get(int(typed), typed) if typed.isdecimal() and len(typed) < 4 else typed

    def offer(self, command: str, labels: dict[str, str], current: str | None, hint: str) -> None:
        """Shows a numbered list, for `pick`."""
        self.chat.lists[command] = list(labels)
        lines = (
            f"{number}. {label}" + " ◀" * (name == current)
            for number, (name, label) in enumerate(labels.items(), 1)
        )
        self.show(
            *([plain(*lines), plain(hint)] if labels else [plain(words.NONE_LISTED(self.language))])
        )
