"""The streams, and how each is resumed. As in `calls`, nothing here does I/O."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import httpx
from httpx_sse import ServerSentEvent

from .calls import Call
from .events import Event, parse_event
from .models import Deleted, TaskSummary
from .routes import TASK

T_co = TypeVar("T_co", covariant=True)


class Stream(Protocol[T_co]):
    def call(self) -> Call[None]:
        """Asks for what has not been read yet."""

    def read(self, frame: ServerSentEvent) -> T_co | None: ...

    def is_complete(self) -> Call[bool]:
        """Asks whether all has been read. A proxy or a revoked token closes a stream too."""


def _stream(template: str, last_id: str, **path: object) -> Call[None]:
    headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
    return Call("GET", template, lambda _: None, path, headers=headers)


@dataclass
class TaskEvents:
    task_id: str
    after: int

    def call(self) -> Call[None]:
        return _stream(f"{TASK}/events", str(self.after), id=self.task_id)

    def read(self, frame: ServerSentEvent) -> Event | None:
        if not frame.data:
            return None
        event = parse_event(frame.json())
        self.after = event.seq
        return event

    def is_complete(self) -> Call[bool]:
        def read(reply: httpx.Response) -> bool:
            task = TaskSummary.model_validate_json(reply.content)
            return task.is_done and task.status != "idle" and task.seq <= self.after

        return Call("GET", TASK, read, {"id": self.task_id})


@dataclass
class AllTasks:
    last_id: str = ""

    def call(self) -> Call[None]:
        return _stream("/v1/events", self.last_id)

    def read(self, frame: ServerSentEvent) -> TaskSummary | Deleted | None:
        self.last_id = frame.id or self.last_id
        if not frame.data:
            return None
        kind = Deleted if frame.event == "deleted" else TaskSummary
        return kind.model_validate_json(frame.data)

    def is_complete(self) -> Call[bool]:
        return Call("GET", "/v1/token", lambda _: False)


def log_of(task_id: str) -> Call[None]:
    path, query = {"id": task_id}, {"follow": True}
    return Call("GET", f"{TASK}/stdout", lambda _: None, path, query, slow=True)
