"""The two clients. `routes` has their calls; here are the connection, waiting and streams."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import httpx
from httpx_sse import EventSource

from . import discovery
from .calls import STREAM_SILENCE, Call, Retries
from .errors import SubagentdError, UnreachableError, refusal
from .events import Event
from .models import Deleted, Task, TaskSummary
from .routes import Routes
from .streams import AllTasks, Stream, TaskEvents, log_of

T = TypeVar("T")

#: One call of a longer wait, short enough for a proxy's usual timeout.
WAIT_SECONDS = 50
#: Every wait and every stream holds a connection, so a limit could starve the other calls.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


class _Base(Routes):
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: str | Path | None = None,
        timeout: float | None = 60,
        retry_for: float = 60,
    ) -> None:
        """By default it finds the daemon and its token as the command line does.

        A call that only reads, or that has an idempotency key, is repeated for `retry_for` seconds
        while the daemon is away or busy. So are streams. `timeout` begins when a call's `wait` is
        over, and does not apply to calls such as `merge`, which take as long as their work.
        """
        self._given = url, token, Path(home) if home else None
        self._address: discovery.Address | None = None
        self._reached = False
        self._timeout, self._retry_for = timeout, retry_for

    @contextmanager
    def _attempt(self, call: Call[Any], timeout: float | None) -> Iterator[httpx.Request]:
        address = self._address = self._address or discovery.find(*self._given)
        try:
            yield call.request(address, timeout)
        except httpx.TransportError as error:
            self._reached |= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            # It may come back on another port.
            self._address = None
            cause = str(error) or type(error).__name__
            raise UnreachableError(f"cannot reach the daemon at {address.url}: {cause}") from error

    def _heard(self, reply: httpx.Response) -> httpx.Response:
        self._reached = True
        return reply

    def _pause(self, retries: Retries, call: Call[Any], error: SubagentdError) -> float:
        # A daemon that was never reached is not restarting, so its absence is told at once.
        if not (call.is_repeatable and self._reached):
            raise error
        return retries.pause_after(error)


def _wait_seconds(deadline: float | None) -> float:
    left = WAIT_SECONDS if deadline is None else deadline - time.monotonic()
    return round(max(min(left, WAIT_SECONDS), 0), 3)


def _is_over(task: Task, until: str | None, deadline: float | None) -> bool:
    asks = task.status == "waiting" and until is None
    return task.is_done or asks or _wait_seconds(deadline) == 0


class Client(_Base):
    """A client that blocks. It may be shared between threads."""

    @cached_property
    def http(self) -> httpx.Client:
        # With a transport of its own, httpx sends the token through no proxy of the environment.
        return httpx.Client(transport=httpx.HTTPTransport(limits=LIMITS))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    def call(self, call: Call[T]) -> T:
        retries = Retries(self._retry_for)
        while True:
            try:
                with self._attempt(call, self._timeout) as request:
                    return call.result(self._heard(self.http.send(request)))
            except SubagentdError as error:
                time.sleep(self._pause(retries, call, error))

    def wait(
        self, task_id: str, *, until: Literal["done"] | None = None, timeout: float | None = None
    ) -> Task:
        """The task once it is done or asks something, or as it is after `timeout` seconds.

        With `until="done"` it waits through requests too.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            task = self.status(task_id, wait=_wait_seconds(deadline), until=until)
            if _is_over(task, until, deadline):
                return task

    def events(self, task_id: str, *, after: int = 0) -> Iterator[Event]:
        """Each of the task's events once, until it has finished, across restarts of the daemon."""
        return self._follow(TaskEvents(task_id, after))

    def watch(self) -> Iterator[TaskSummary | Deleted]:
        """Every task whenever it changes, for ever."""
        return self._follow(AllTasks())

    def follow_stdout(self, task_id: str) -> Iterator[str]:
        """The readable log in pieces, until the task has finished. It is not resumed."""
        with self._attempt(log_of(task_id), None) as request, closing(self._open(request)) as reply:
            yield from reply.iter_text()

    def _open(self, request: httpx.Request) -> httpx.Response:
        reply = self._heard(self.http.send(request, stream=True))
        if not reply.is_success:
            reply.read()
            raise refusal(reply)
        return reply

    def _follow(self, stream: Stream[T]) -> Iterator[T]:
        retries = Retries(self._retry_for)
        while True:
            call = stream.call()
            try:
                with (
                    self._attempt(call, STREAM_SILENCE) as request,
                    closing(self._open(request)) as reply,
                ):
                    retries.reset()
                    for frame in EventSource(reply).iter_sse():
                        if (item := stream.read(frame)) is not None:
                            yield item
            except SubagentdError as error:
                time.sleep(self._pause(retries, call, error))
            else:
                if self.call(stream.is_complete()):
                    return


class AsyncClient(_Base):
    """`Client` for asyncio: every call is awaited, and every stream is read with `async for`."""

    @cached_property
    def http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(limits=LIMITS))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.http.aclose()

    async def call(self, call: Call[T]) -> T:
        retries = Retries(self._retry_for)
        while True:
            try:
                with self._attempt(call, self._timeout) as request:
                    return call.result(self._heard(await self.http.send(request)))
            except SubagentdError as error:
                await asyncio.sleep(self._pause(retries, call, error))

    async def wait(
        self,
        task_id: str,
        *,
        until: Literal["done"] | None = None,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> Task:
        """As `Client.wait`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            task = await self.status(task_id, wait=_wait_seconds(deadline), until=until)
            if _is_over(task, until, deadline):
                return task

    def events(self, task_id: str, *, after: int = 0) -> AsyncIterator[Event]:
        """As `Client.events`."""
        return self._follow(TaskEvents(task_id, after))

    def watch(self) -> AsyncIterator[TaskSummary | Deleted]:
        """As `Client.watch`."""
        return self._follow(AllTasks())

    async def follow_stdout(self, task_id: str) -> AsyncIterator[str]:
        """As `Client.follow_stdout`."""
        with self._attempt(log_of(task_id), None) as request:
            async with aclosing(await self._open(request)) as reply:
                async for piece in reply.aiter_text():
                    yield piece

    async def _open(self, request: httpx.Request) -> httpx.Response:
        reply = self._heard(await self.http.send(request, stream=True))
        if not reply.is_success:
            await reply.aread()
            raise refusal(reply)
        return reply

    async def _follow(self, stream: Stream[T]) -> AsyncIterator[T]:
        retries = Retries(self._retry_for)
        while True:
            call = stream.call()
            try:
                with self._attempt(call, STREAM_SILENCE) as request:
                    async with aclosing(await self._open(request)) as reply:
                        retries.reset()
                        async for frame in EventSource(reply).aiter_sse():
                            if (item := stream.read(frame)) is not None:
                                yield item
            except SubagentdError as error:
                await asyncio.sleep(self._pause(retries, call, error))
            else:
                if await self.call(stream.is_complete()):
                    return
