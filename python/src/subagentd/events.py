"""A task's events: one class for each `type`, to tell apart with `match` or `isinstance`."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from .models import (
    Answer,
    Budget,
    Changes,
    Check,
    Merged,
    Outage,
    Reply,
    Request,
    Status,
    TaskError,
    Usage,
)


class Event(Reply):
    """What every event has. One of a type that this release does not know is only this."""

    type: str
    seq: int
    time: datetime
    turn: int


class StatusEvent(Event):
    status: Status
    reason: str | None = None
    error: TaskError | None = None


class MessageEvent(Event):
    message_id: int
    state: str
    text: str
    truncated: bool
    unsent: bool = False
    metadata: dict[str, Any] | None = None


class TextEvent(Event):
    text: str


class ThinkingEvent(Event):
    text: str
    first_seq: int | None = None


class ToolCallEvent(Event):
    call_id: str
    tool: str
    name: str
    summary: str


class ToolResultEvent(Event):
    call_id: str
    outcome: str
    output: str
    truncated: bool


class RequestEvent(Event, Request):
    pass


class AnswerEvent(Event, Answer):
    pass


class TurnEndEvent(Event):
    """Not the task's end, even with an `error`: a check, a message or an outage may follow."""

    outcome: str
    final: str
    truncated: bool
    message_ids: list[int]
    unsent_ids: list[int] = []
    usage: Usage
    session_usage: Usage | None = None
    agent: str | None = None
    model: str | None = None
    error: TaskError | None = None


class NoticeEvent(Event):
    text: str
    #: What a running setup or check has printed since its last notice.
    output: str | None = None


class WarningEvent(Event):
    text: str


class SessionEvent(Event):
    session_id: str | None = None


class RememberedEvent(Event):
    digest: str


class UsageEvent(Event):
    usage: Usage
    session_usage: Usage | None = None
    agent: str | None = None
    model: str | None = None


class SpendingEvent(Event):
    usage: Usage
    session_usage: Usage | None = None


class OutageEvent(Event):
    outage: Outage
    #: Not `None` if the task goes on, with another agent or later.
    resumes: list[int] | None = None


class OutcomeEvent(Event):
    status: Status
    reason: str | None = None
    error: TaskError | None = None


class ChangesEvent(Event):
    changes: Changes | None = None


class SetupEvent(Event):
    state: str
    output: str
    hosts: list[str] = []


class CheckEvent(Event):
    state: str
    output: str


class MergeEvent(Event, Merged):
    pass


class ConversationClosedEvent(Event):
    pass


class SettingsEvent(Event):
    why: str = ""
    agent: str | None = None
    protocol: str | None = None
    model: str | None = None
    effort: str | None = None
    mode: str | None = None
    sandbox: bool | None = None
    leaves_sandbox: bool = False
    allow: list[str] | None = None
    allow_tools: list[str] | None = None
    hosts: list[str] | None = None
    check: Check | str | None = None
    stall_timeout: float | str | None = None
    budget: Budget | None = None
    base: str | None = None
    conversation: str | None = None
    owner: str | None = None


_BY_NAME = {kind.__name__: kind for kind in Event.__subclasses__()}


def parse_event(fields: Any) -> Event:
    """An event from its JSON object, as the class of its `type`."""
    name = str(fields.get("type")).title().replace("_", "") + "Event"
    return _BY_NAME.get(name, Event).model_validate(fields)


AnyEvent = Annotated[SerializeAsAny[Event], BeforeValidator(parse_event)]


class EventPage(Reply):
    events: list[AnyEvent]
    seq: int
