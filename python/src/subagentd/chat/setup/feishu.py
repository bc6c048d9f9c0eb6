"""Makes a Feishu app from a scanned code, by the device flow of Feishu's accounts service."""

import asyncio
import base64
import gzip
import json
from typing import Any

import httpx

from ..platform import BusyError, FatalError
from .terminal import show_code

LARK_API = "https://open.larksuite.com"
#: What the app needs beyond Feishu's template for agents.
ADDONS = {
    "scopes": {
        "tenant": [
            "im:message:send_as_bot",
            "im:message:update",
            "im:message:readonly",
            "im:message.p2p_msg:readonly",
            "im:message.group_at_msg:readonly",
            "im:resource",
        ]
    },
    "events": {"items": {"tenant": ["im.message.receive_v1"]}},
    "callbacks": {"items": ["card.action.trigger"]},
}


async def _act(api: str, action: str, **fields: str) -> dict[str, Any]:
    url = api.replace("://open.", "://accounts.", 1) + "/oauth/v1/app/registration"
    try:
        async with httpx.AsyncClient(timeout=30) as http:
            return dict((await http.post(url, data={"action": action, **fields})).json())
    except (httpx.HTTPError, ValueError) as error:
        raise BusyError(f"cannot reach {url} ({type(error).__name__})") from error


async def register(api: str) -> tuple[dict[str, str], str | None]:
    """Returns the new app's settings, and the id of whoever scanned."""
    if "client_secret" not in (await _act(api, "init")).get("supported_auth_methods", []):
        raise FatalError("Feishu makes no such app from a code; see docs/chat-platforms.md")
    begun = await _act(
        api,
        "begin",
        archetype="PersonalAgent",
        auth_method="client_secret",
        request_user_info="open_id",
    )
    addons = base64.urlsafe_b64encode(gzip.compress(json.dumps(ADDONS).encode(), mtime=0))
    query = {"from": "sdk", "tp": "sdk", "name": "subagentd", "addons": addons.decode().rstrip("=")}
    url = httpx.URL(begun["verification_uri_complete"]).copy_merge_params(query)
    show_code(str(url), "Scan this with Feishu or Lark, and confirm the new app.")
    pause = begun.get("interval", 5)
    while True:
        polled = await _act(api, "poll", device_code=begun["device_code"])
        user = polled.get("user_info") or {}
        if user.get("tenant_brand") == "lark" and api != LARK_API:
            api = LARK_API
        elif polled.get("error") not in (None, "authorization_pending", "slow_down"):
            why = polled.get("error_description") or polled["error"]
            raise FatalError(f"Feishu has made no app: {why}; run this again")
        if polled.get("client_secret"):
            app = {"app_id": polled["client_id"], "app_secret": polled["client_secret"]}
            return {**app, "api": api}, user.get("open_id")
        pause += 5 * (polled.get("error") == "slow_down")
        await asyncio.sleep(pause)
