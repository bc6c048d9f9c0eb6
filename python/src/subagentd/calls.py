"""A call as data, and when it may be repeated. Nothing here does I/O, so both clients share it."""

import random
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from urllib.parse import quote

import httpx

from .discovery import Address
from .errors import BusyError, SubagentdError, UnreachableError, refusal

if TYPE_CHECKING:
    from .client import AsyncClient, Client

P = ParamSpec("P")
T = TypeVar("T")

#: A stream has a heartbeat every 15 s, so one that is silent for this long is dead.
STREAM_SILENCE = 45
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    #: As in `/openapi.json`, such as `/v1/tasks/{id}`.
    template: str
    read: Callable[[httpx.Response], T]
    path: Mapping[str, object] = field(default_factory=dict)
    query: Mapping[str, Any] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The daemon answers when its work is done, which has a deadline of its own.
    slow: bool = False

    @property
    def is_repeatable(self) -> bool:
        return self.method == "GET" or "Idempotency-Key" in self.headers

    def request(self, address: Address, timeout: float | None) -> httpx.Request:
        wait = self.query.get("wait") or 0
        # Only the daemon reads a duration that is text.
        timeout = None if timeout is None or self.slow or isinstance(wait, str) else timeout + wait
        segments = {name: _segment(str(value)) for name, value in self.path.items()}
        return httpx.Request(
            self.method,
            address.url + self.template.format_map(segments),
            params=_given(self.query),
            json=None if self.body is None else _given(self.body),
            headers={"Authorization": f"Bearer {address.token}", **self.headers},
            extensions={"timeout": httpx.Timeout(timeout, connect=CONNECT_SECONDS).as_dict()},
        )

    def result(self, reply: httpx.Response) -> T:
        if not reply.is_success:
            raise refusal(reply)
        return self.read(reply)


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _segment(text: str) -> str:
    # These would lead to another route.
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} cannot be part of a URL; use another name")
    return quote(text, safe="")


class Retries:
    """The pauses between attempts, which go on for `patience` seconds from the first failure."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._pause = 0.05

    def pause_after(self, error: SubagentdError) -> float:
        """How long to wait before the next attempt. Raises `error` if there is to be none."""
        self._deadline = self._deadline or time.monotonic() + self._patience
        self._pause = min(self._pause * 2, 2)
        asked = error.retry_after if isinstance(error, BusyError) else None
        pause = asked or self._pause * random.uniform(0.5, 1)
        passing = isinstance(error, UnreachableError | BusyError)
        if not passing or time.monotonic() + pause > self._deadline:
            raise error
        return pause


class route(Generic[P, T]):  # noqa: N801
    """Turns a function that describes a call into a method that makes it, on either client."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self.describe = describe
        self.__doc__ = describe.__doc__

    @overload
    def __get__(self, client: None, owner: type) -> "route[P, T]": ...

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, T]: ...

    @overload
    def __get__(
        self, client: "AsyncClient", owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, client: Any, owner: type) -> Any:
        @wraps(self.describe)
        def method(client: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            return client.call(self.describe(client, *args, **kwargs))

        return self if client is None else method.__get__(client)
