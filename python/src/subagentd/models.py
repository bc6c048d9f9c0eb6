"""The daemon's replies. Each class has the name and the fields of its schema in `/openapi.json`.

A later daemon may add fields, which become plain attributes, and names, such as a new `reason`.
So only the sets of names that are closed are literal types.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Status = Literal["queued", "running", "waiting", "idle", "success", "error", "stopped"]


class Reply(BaseModel):
    # Validators are built on first use, since most programs need few of them.
    model_config = ConfigDict(extra="allow", defer_build=True)


class Usage(Reply):
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cost_estimated: bool = False


class Budget(Reply):
    cost_usd: float | None = None
    tokens: int | None = None
    memory: int | str | None = None


class TaskError(Reply):
    message: str
    hint: str
    retry_at: datetime | None = None


class Outage(Reply):
    """An agent is limited, logged out, unpaid or down."""

    agent: str
    reason: str
    error: TaskError
    since: datetime
    retry_at: datetime
    count: int


class Request(Reply):
    """An approval or a question that a task waits for."""

    request_id: int
    kind: str
    tool: str
    summary: str
    detail: str
    options: list[str]
    #: The answer may name several of the options, with commas between them.
    multiple: bool = False
    rules: list[str] = []
    cwd: str | None = None
    why: str | None = None
    expires_at: datetime | None = None


class Answer(Reply):
    request_id: int
    by: str
    remember: bool
    actor: str | None = None
    answer: str | None = None
    decision: str | None = None
    note: str | None = None
    rules: list[str] = []
    scope: str | None = None


class Changes(Reply):
    files_changed: int
    insertions: int
    deletions: int
    binary_files: int | None = None


class FileChange(Reply):
    path: str
    change: str
    insertions: int
    deletions: int
    binary: bool
    renamed_from: str | None = Field(None, alias="from")


class Worktree(Reply):
    path: str
    branch: str
    base: str
    repository: str
    onto: str | None = None
    changes: Changes | None = None


class CheckReport(Reply):
    state: str
    runs: int
    output: str


class Merged(Reply):
    commit: str
    into: str
    work: str


class Pushed(Reply):
    branch: str
    remote: str
    url: str | None = None


class Artifact(Reply):
    name: str
    media_type: str
    size: int
    turn: int


class Pause(Reply):
    """A gap between two runs of a task."""

    #: What ended the run before it.
    status: Status
    from_: datetime = Field(alias="from")
    to: datetime | None = None


class TaskSummary(Reply):
    """A task as lists show it, without its output."""

    task_id: str
    title: str
    agent: str
    mode: str
    sandboxed: bool = False
    project: str | None = None
    model: str | None = None
    effort: str | None = None
    cwd: str
    dir: str
    session_id: str | None = None
    status: Status
    reason: str | None = None
    error: TaskError | None = None
    warnings: list[str]
    turn: int
    final_turn: int | None = None
    seq: int
    activity: str | None = None
    queued_reason: str | None = None
    requests: list[Request]
    denied_count: int
    usage: Usage
    turn_usage: Usage = Field(default_factory=Usage)
    budget: Budget = Field(default_factory=Budget)
    run_seconds: float | None = None
    fallback: list[str] = []
    after: list[str] = []
    start_at: datetime | None = None
    race: str | None = None
    node: str | None = None
    #: Set while its node is away.
    last_seen: datetime | None = None
    changes: Changes | None = None
    check: CheckReport | None = None
    merged: Merged | None = None
    pid: int | None = None
    keeper_pid: int | None = None
    exit_code: int | None = None
    created_at: datetime
    started_at: datetime | None = None
    updated_at: datetime
    finished_at: datetime | None = None
    pauses: list[Pause] = []
    conversation: str | None = None
    parent: str | None = None
    worktree: Worktree | None = None
    metadata: dict[str, Any]
    owner: str
    truncated: list[str] = []

    @property
    def is_done(self) -> bool:
        """Whether it does nothing more until it gets a message."""
        return self.status not in ("queued", "running", "waiting")


class Task(TaskSummary):
    stdout_tail: str
    stderr_tail: str
    final: str | None = None
    output: Any = None
    artifacts: list[Artifact] = []


class Sent(Task):
    """The task, after it has accepted a message."""

    message_id: int
    delivery: str


class Deleted(Reply):
    """In the stream of all tasks: this one has been deleted."""

    task_id: str


class Damaged(Reply):
    task_id: str
    problem: str


class TaskPage(Reply):
    tasks: list[TaskSummary]
    cursor: str | None = None
    damaged: list[Damaged] = []


class RaceEntry(TaskSummary):
    #: What it is judged by: its changes as its check found them.
    diff: Changes | None = None


class Race(Reply):
    race_id: str
    status: Status
    pick: str
    winner: str | None = None
    tasks: list[str]
    #: Those of the tasks that have not been deleted.
    entries: list[RaceEntry]
    created_at: datetime
    finished_at: datetime | None = None

    @property
    def is_done(self) -> bool:
        return self.status not in ("running", "waiting")


class Races(Reply):
    races: list[Race]


class UsageTotal(Reply):
    turns: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    cost_estimated: bool
    unpriced_turns: int


class UsageRow(UsageTotal):
    key: str | None = None


class UsageReport(Reply):
    rows: list[UsageRow]
    total: UsageTotal
    nodes_away: list[str] = []


class Node(Reply):
    name: str
    online: bool
    draining: bool
    agents: list[str]
    projects: list[str]
    sandbox: bool
    version: str
    running: int
    queued: int
    max_running: int
    last_seen: datetime


class Nodes(Reply):
    nodes: list[Node]
    node: str | None = None
    problem: str | None = None


class Pruned(Reply):
    tasks: list[str]
    failed: list[Damaged]


class ChangedFiles(Reply):
    files: list[FileChange]


class Check(Reply):
    command: str
    retries: int | None = None
    timeout: float | str | None = None
    protect: list[str] = []


class ProjectSummary(Reply):
    name: str
    path: str
    agent: str | None = None
    mode: str | None = None
    worktree: bool
    copied: list[str] = Field(alias="copy")
    setup: str | None = None
    check: Check | None = None
    allow: list[str]
    hosts: list[str]
    outside: list[str]


class Projects(Reply):
    projects: list[ProjectSummary]
    problem: str | None = None


class Model(Reply):
    id: str
    name: str


class Models(Reply):
    models: list[Model]


class Session(Reply):
    id: str
    title: str | None = None
    updated_at: datetime | None = None


class Sessions(Reply):
    sessions: list[Session]


class Grant(Reply):
    """A token's name and limits."""

    name: str = ""
    created_at: datetime | None = None
    read_only: bool = False
    roots: list[str] = []
    agents: list[str] = []
    project: str | None = None
    max_mode: str | None = None
    sandboxed: bool = False
    no_answer: bool = False
    no_merge: bool = False
    daily_cost: float | None = None
    webhooks: list[str] = []


class Health(Reply):
    status: str
    version: str


class Rendered(Reply):
    html: list[str]


class ProblemDetails(Reply):
    type: str
    title: str
    status: int
    code: str
    detail: str
    answer: Answer | None = None
    files: list[str] = []
