"""Every route, described once. Each is a method of `Client`, and a coroutine of `AsyncClient`."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, Unpack

import httpx

from . import models, options
from .calls import Call, route
from .doctor import Agents, DoctorReport
from .events import EventPage
from .models import Merged, Race, Reply, Sent, Task

R = TypeVar("R", bound=Reply)

TASK = "/v1/tasks/{id}"
RACE = "/v1/races/{id}"
CONVERSATION = "/v1/conversations/{key}"


def _json(kind: type[R]) -> Callable[[httpx.Response], R]:
    return lambda reply: kind.model_validate_json(reply.content)


def _text(reply: httpx.Response) -> str:
    return reply.text


def _bytes(reply: httpx.Response) -> bytes:
    return reply.content


def _nothing(reply: httpx.Response) -> None:
    return None


def _post(template: str, kind: type[R], fields: Mapping[str, Any], **path: object) -> Call[R]:
    """The options that say how to wait go in the query, and the others in the body."""
    query = {name: it for name, it in fields.items() if name in options.Wait.__optional_keys__}
    body = {name: it for name, it in fields.items() if name not in query}
    return Call("POST", template, _json(kind), path, query, body)


def _once(call: Call[R], key: str | None) -> Call[R]:
    return replace(call, headers={"Idempotency-Key": key or str(uuid.uuid4())})


class Routes:
    """`idempotency_key` makes a call safe to repeat from another process, too."""

    # A task's life

    @route
    def start(
        self, prompt: str, *, idempotency_key: str | None = None, **start: Unpack[options.Start]
    ) -> Call[Task]:
        """Starts a task, and returns once it is on disk."""
        return _once(_post("/v1/tasks", Task, {"prompt": prompt, **start}), idempotency_key)

    @route
    def status(
        self, task_id: str, *, after: int | None = None, **wait: Unpack[options.Wait]
    ) -> Call[Task]:
        """The task. With `wait`, once it needs its caller, or once its `seq` has passed `after`."""
        return Call("GET", TASK, _json(Task), {"id": task_id}, {"after": after, **wait})

    @route
    def send(
        self,
        task_id: str,
        message: str,
        *,
        when: options.When | None = None,
        attachments: list[options.Upload] | None = None,
        idempotency_key: str | None = None,
        **wait: Unpack[options.Wait],
    ) -> Call[Sent]:
        """Steers, answers or resumes a task."""
        fields = {"message": message, "when": when, "attachments": attachments, **wait}
        return _once(_post(f"{TASK}/send", Sent, fields, id=task_id), idempotency_key)

    @route
    def stop(self, task_id: str, *, grace: options.Span | None = None) -> Call[Task]:
        """Returns once no process of the task is left."""
        return replace(_post(f"{TASK}/stop", Task, {"grace": grace}, id=task_id), slow=True)

    @route
    def answer(
        self, task_id: str, request_id: int, **respond: Unpack[options.Respond]
    ) -> Call[Task]:
        """Gives an approval its `decision`, or a question its `answer`."""
        template = f"{TASK}/requests/{{request_id}}"
        return _post(template, Task, respond, id=task_id, request_id=request_id)

    @route
    def update(self, task_id: str, **patch: Unpack[options.Patch]) -> Call[Task]:
        """Changes a task's settings, from its next turn at the latest."""
        return Call("PATCH", TASK, _json(Task), {"id": task_id}, body=patch)

    @route
    def attach(self, task_id: str, *, pid: int) -> Call[Task]:
        """Keeps the task's session for that process until it exits."""
        return _post(f"{TASK}/attach", Task, {"pid": pid}, id=task_id)

    @route
    def delete(self, task_id: str) -> Call[None]:
        """Deletes a finished task."""
        return Call("DELETE", TASK, _nothing, {"id": task_id}, slow=True)

    @route
    def tasks(self, **only: Unpack[options.Filter]) -> Call[models.TaskPage]:
        """One page of tasks, newest first. Pass its `cursor` for the next."""
        pairs = [f"{key}={value}" for key, value in (only.get("metadata") or {}).items()]
        return Call("GET", "/v1/tasks", _json(models.TaskPage), query={**only, "metadata": pairs})

    @route
    def prune(
        self,
        *,
        older_than: options.Span | None = None,
        keep: int | None = None,
        dry_run: bool | None = None,
    ) -> Call[models.Pruned]:
        """Deletes finished tasks."""
        fields = {"older_than": older_than, "keep": keep, "dry_run": dry_run}
        return replace(_post("/v1/prune", models.Pruned, fields), slow=True)

    # Its output

    @route
    def event_page(
        self,
        task_id: str,
        *,
        after: int | None = None,
        limit: int | None = None,
        wait: options.Span | None = None,
    ) -> Call[EventPage]:
        """The next events. `events` follows them all."""
        query = {"after": after, "limit": limit, "wait": wait}
        return Call("GET", f"{TASK}/events", _json(EventPage), {"id": task_id}, query)

    @route
    def final(self, task_id: str, *, turn: int | None = None) -> Call[str]:
        """The whole answer of a turn; by default, of the last that has ended."""
        return Call("GET", f"{TASK}/final", _text, {"id": task_id}, {"turn": turn})

    @route
    def stdout(self, task_id: str) -> Call[str]:
        """The readable log so far. `follow_stdout` streams it."""
        return Call("GET", f"{TASK}/stdout", _text, {"id": task_id})

    @route
    def file(self, task_id: str, name: str) -> Call[bytes]:
        """A file of the task's directory, such as `stderr.log`."""
        return Call("GET", f"{TASK}/files/{{name}}", _bytes, {"id": task_id, "name": name})

    # Its work

    @route
    def changes(self, task_id: str) -> Call[models.ChangedFiles]:
        """The files that it has changed."""
        read = _json(models.ChangedFiles)
        return Call("GET", f"{TASK}/changes", read, {"id": task_id}, slow=True)

    @route
    def diff(self, task_id: str, *, path: str | None = None) -> Call[bytes]:
        """Its changes as a patch: bytes, since the files may be in any encoding."""
        return Call("GET", f"{TASK}/diff", _bytes, {"id": task_id}, {"path": path}, slow=True)

    @route
    def artifact(self, task_id: str, name: str) -> Call[bytes]:
        """One of its `artifacts`."""
        return Call("GET", f"{TASK}/artifacts/{{name}}", _bytes, {"id": task_id, "name": name})

    @route
    def workspace_file(self, task_id: str, path: str) -> Call[bytes]:
        """A file under its `cwd`."""
        return Call("GET", f"{TASK}/workspace/{{path}}", _bytes, {"id": task_id, "path": path})

    @route
    def merge(
        self,
        task_id: str,
        *,
        into: str | None = None,
        message: str | None = None,
        squash: bool | None = None,
        resolve: bool | None = None,
    ) -> Call[Merged | Sent]:
        """Merges its work. With `resolve`, `Sent` says that the agent was given a conflict."""

        def read(reply: httpx.Response) -> Merged | Sent:
            return _json(Sent)(reply) if reply.status_code == 202 else _json(Merged)(reply)

        body = {"into": into, "message": message, "squash": squash, "resolve": resolve}
        return Call("POST", f"{TASK}/merge", read, {"id": task_id}, body=body, slow=True)

    @route
    def push(
        self, task_id: str, *, remote: str | None = None, pull_request: bool | None = None
    ) -> Call[models.Pushed]:
        """Pushes its branch."""
        fields = {"remote": remote, "pull_request": pull_request}
        return replace(_post(f"{TASK}/push", models.Pushed, fields, id=task_id), slow=True)

    # Conversations

    @route
    def say(
        self,
        key: str,
        message: str,
        *,
        when: options.When | None = None,
        idempotency_key: str | None = None,
        **start: Unpack[options.Start],
    ) -> Call[Sent]:
        """Sends to the conversation's task, or starts one."""
        fields = {"message": message, "when": when, **start}
        return _once(_post(f"{CONVERSATION}/messages", Sent, fields, key=key), idempotency_key)

    @route
    def conversation(
        self, key: str, *, after: int | None = None, **wait: Unpack[options.Wait]
    ) -> Call[Task]:
        """The conversation's task, as `status` gives it."""
        return Call("GET", CONVERSATION, _json(Task), {"key": key}, {"after": after, **wait})

    @route
    def point_conversation(self, key: str, task_id: str) -> Call[Task]:
        """Makes the key lead to that task."""
        return Call("PUT", CONVERSATION, _json(Task), {"key": key}, body={"task_id": task_id})

    @route
    def stop_conversation(self, key: str, *, grace: options.Span | None = None) -> Call[Task]:
        """Stops the conversation's task."""
        return replace(_post(f"{CONVERSATION}/stop", Task, {"grace": grace}, key=key), slow=True)

    @route
    def forget_conversation(self, key: str) -> Call[None]:
        """Stops the conversation's task, and forgets the key."""
        return Call("DELETE", CONVERSATION, _nothing, {"key": key}, slow=True)

    # Races

    @route
    def start_race(
        self,
        prompt: str,
        agents: list[str],
        *,
        idempotency_key: str | None = None,
        **start: Unpack[options.StartRace],
    ) -> Call[Race]:
        """Gives each agent the prompt, in a worktree of its own. The `check` judges them."""
        fields = {"prompt": prompt, "agents": agents, **start}
        return _once(_post("/v1/races", Race, fields), idempotency_key)

    @route
    def race(self, race_id: str, **hold: Unpack[options.Hold]) -> Call[Race]:
        """The race. With `wait`, once it is over or needs its caller."""
        return Call("GET", RACE, _json(Race), {"id": race_id}, hold)

    @route
    def stop_race(self, race_id: str, **hold: Unpack[options.Hold]) -> Call[Race]:
        """Returns once no process of its tasks is left."""
        return Call("POST", f"{RACE}/stop", _json(Race), {"id": race_id}, hold, slow=True)

    @route
    def races(self) -> Call[models.Races]:
        """The newest races."""
        return Call("GET", "/v1/races", _json(models.Races))

    # The daemon

    @route
    def usage(
        self, *, since: str | None = None, by: options.Grouping | None = None
    ) -> Call[models.UsageReport]:
        """What has been spent, since a time such as `"7d"`, `"today"` or `"2026-12-01"`."""
        return Call("GET", "/v1/usage", _json(models.UsageReport), query={"since": since, "by": by})

    @route
    def agents(self, *, refresh: bool | None = None, node: str | None = None) -> Call[Agents]:
        """The agents, and whether each is ready."""
        query = {"refresh": refresh, "node": node}
        return Call("GET", "/v1/agents", _json(Agents), query=query, slow=True)

    @route
    def agent_models(
        self, agent: str, *, cwd: str | None = None, node: str | None = None
    ) -> Call[models.Models]:
        """The models that the agent's CLI offers."""
        template, read = "/v1/agents/{name}/models", _json(models.Models)
        return Call("GET", template, read, {"name": agent}, {"cwd": cwd, "node": node}, slow=True)

    @route
    def agent_sessions(
        self, agent: str, *, cwd: str | None = None, node: str | None = None
    ) -> Call[models.Sessions]:
        """The sessions that the agent's CLI has stored for a directory."""
        template, read = "/v1/agents/{name}/sessions", _json(models.Sessions)
        return Call("GET", template, read, {"name": agent}, {"cwd": cwd, "node": node}, slow=True)

    @route
    def projects(self) -> Call[models.Projects]:
        """The projects that the token may work in."""
        return Call("GET", "/v1/projects", _json(models.Projects))

    @route
    def doctor(
        self, *, refresh: bool | None = None, remote: bool | None = None, node: str | None = None
    ) -> Call[DoctorReport]:
        """The whole health report."""
        query = {"refresh": refresh, "remote": remote, "node": node}
        return Call("GET", "/v1/doctor", _json(DoctorReport), query=query, slow=True)

    @route
    def grant(self) -> Call[models.Grant]:
        """The token's own name and limits."""
        return Call("GET", "/v1/token", _json(models.Grant))

    @route
    def markdown(self, texts: list[str]) -> Call[models.Rendered]:
        """Each text as HTML that is safe to show."""
        return _post("/v1/markdown", models.Rendered, {"texts": texts})

    @route
    def health(self) -> Call[models.Health]:
        """Whether the daemon lives, and its version."""
        return Call("GET", "/healthz", _json(models.Health))

    @route
    def metrics(self) -> Call[str]:
        """OpenMetrics text."""
        return Call("GET", "/metrics", _text)

    # The cluster

    @route
    def nodes(self) -> Call[models.Nodes]:
        """The machines; without a cluster, this one alone."""
        return Call("GET", "/v1/nodes", _json(models.Nodes))

    @route
    def drain_node(self, name: str, *, drain: bool | None = None) -> Call[models.Node]:
        """Has it take no new task, or with `drain=False` take them again."""
        return _post("/v1/nodes/{name}/drain", models.Node, {"drain": drain}, name=name)

    @route
    def forget_node(self, name: str) -> Call[None]:
        """Takes a machine that has left out of the lists."""
        return Call("DELETE", "/v1/nodes/{name}", _nothing, {"name": name})

    @route
    def share_tokens(self) -> Call[None]:
        """Passes changes of the named tokens on to the other machines at once."""
        return Call("POST", "/v1/tokens/share", _nothing)
