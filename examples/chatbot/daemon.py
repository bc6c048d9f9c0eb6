"""Calls to subagentd."""

from dataclasses import dataclass
from typing import Any

import aiohttp

Json = dict[str, Any]


class DaemonError(Exception):
    """Its text is fit to show: the daemon's refusals say what to do."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


@dataclass(frozen=True)
class Daemon:
    http: aiohttp.ClientSession
    url: str
    token: str

    async def call(self, method: str, path: str, body: Json | None = None, key: str = "") -> Json:
        headers = {"Authorization": f"Bearer {self.token}"}
        if key:
            headers["Idempotency-Key"] = key
        try:
            async with self.http.request(method, self.url + path, json=body, headers=headers) as r:
                reply: Json = {} if r.status == 204 else await r.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise DaemonError("unreachable", "subagentd cannot be reached; try again") from error
        if not r.ok:
            raise DaemonError(reply["code"], reply["detail"])
        return reply

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except DaemonError as error:
            if error.code == "not_found":
                return None
            raise
