"""What a call may be given, as keyword arguments. `docs/http.md` says what each means."""

import base64
from typing import Any, Literal, NotRequired, Required, TypedDict

#: Seconds, or text such as `"90s"`, `"2h"` or `"never"`.
Span = float | str
Mode = Literal["read-only", "ask", "edit", "auto", "full"]
Grouping = Literal["agent", "model", "owner", "project", "day"]
When = Literal["now", "steer", "next", "interrupt"]


class Upload(TypedDict):
    name: str
    #: In base64; `attachment` makes it.
    data: str
    media_type: NotRequired[str]


def attachment(name: str, content: bytes) -> Upload:
    """A file, for `attachments`."""
    return {"name": name, "data": base64.b64encode(content).decode()}


class Check(TypedDict, total=False):
    command: Required[str]
    retries: int
    timeout: Span
    protect: list[str]


class Budget(TypedDict, total=False):
    cost_usd: float | None
    tokens: int | None
    #: Bytes, or text such as `"2GiB"`.
    memory: int | str | None


class Webhook(TypedDict, total=False):
    url: Required[str]
    secret: str
    progress: Span


class Adoption(TypedDict):
    id: str
    fork: NotRequired[bool]


class McpServer(TypedDict, total=False):
    type: Literal["stdio", "http"]
    command: str
    args: list[str]
    env: dict[str, str]
    url: str
    headers: dict[str, str]


class Hold(TypedDict, total=False):
    """How long the daemon holds its reply."""

    wait: Span | None
    until: Literal["done"] | None


class Wait(Hold, total=False):
    """With how much output the reply has."""

    max_bytes: int | None


class Settings(TypedDict, total=False):
    """What a task starts with, and can be changed later."""

    agent: str | None
    model: str | None
    effort: str | None
    mode: Mode | None
    sandbox: bool | None
    hosts: list[str] | None
    allow: list[str] | None
    allow_tools: list[str] | None
    check: str | Check | None
    budget: Budget | None


class Job(Settings, total=False):
    """What a task, or each entry of a race, starts with."""

    project: str | None
    cwd: str | None
    add_dirs: list[str] | None
    instructions: str | None
    env: dict[str, str] | None
    mcp_servers: dict[str, McpServer] | None
    commands: bool | None
    output_schema: dict[str, Any] | None
    session: Adoption | None
    timeout: Span | None
    stall_timeout: Span | None
    request_timeout: Span | None
    keep_alive: Span | None
    worktree: bool | None
    base: str | None
    copy: list[str] | None
    setup: str | None
    artifacts: bool | None
    attachments: list[Upload] | None
    webhook: Webhook | None
    fallback: list[str] | None
    on_limit: Literal["fail", "wait"] | None
    after: list[str] | None
    #: A time in RFC 3339.
    start_at: str | None
    node: str | None
    parent: str | None
    metadata: dict[str, Any] | None


class Start(Job, Wait):
    pass


class StartRace(Job, Hold, total=False):
    pick: Literal["first", "smallest"] | None


class Patch(Settings, total=False):
    owner: str | None


class Respond(Wait, total=False):
    decision: Literal["allow", "deny"] | None
    note: str | None
    remember: bool | None
    rule: str | None
    scope: Literal["task", "project"] | None
    answer: str | None
    actor: str | None


class Filter(TypedDict, total=False):
    #: One status, or several with commas between them.
    status: str | None
    agent: str | None
    conversation: str | None
    parent: str | None
    node: str | None
    #: A time in RFC 3339.
    updated_after: str | None
    metadata: dict[str, str] | None
    limit: int | None
    cursor: str | None
