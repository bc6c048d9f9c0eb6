"""Signs a WeChat bot in from a scanned code."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from ..platform import BusyError, FatalError
from ..platforms.wechat_api import Api, Json
from .terminal import ask, show_code

MOST_CODES = 3
POLL_SECONDS = 1


async def sign_in(url: str, token: str | None) -> tuple[dict[str, str], str | None]:
    """Returns the bot's settings, and the id of whoever scanned. `token` is the last login's."""
    api = Api(url)
    try:
        for _ in range(MOST_CODES):
            api.url, known = url, {"local_token_list": [token] if token else []}
            code = await api.call("get_bot_qrcode", known, {"bot_type": 3})
            show_code(code["qrcode_img_content"], "Scan this with WeChat.")
            match await _outcome(api, code["qrcode"]):
                case {"status": "confirmed", "bot_token": new_token} as login:
                    settings = {"token": new_token, "api": login.get("baseurl") or api.url}
                    return settings, login.get("ilink_user_id")
                case {"status": "binded_redirect"}:
                    print("This bot is signed in already.")
                    return {}, None
            print("That code is no longer valid.")
    finally:
        await api.close()
    raise FatalError(f"WeChat has confirmed none of {MOST_CODES} codes; run this again")


async def _outcome(api: Api, code: str) -> Json:
    query = {"qrcode": code}
    while True:
        polled: Json = {"status": "wait"}
        # The poll is long, and proxies cut it.
        with suppress(BusyError):
            polled = await api.call("get_qrcode_status", query=query)
        match polled.get("status"):
            case "need_verifycode":
                again = " (that was not it)" if "verify_code" in query else ""
                query["verify_code"] = ask(f"The number that WeChat shows{again}")
                continue
            case "scaned":
                query.pop("verify_code", None)
            case "scaned_but_redirect" if host := polled.get("redirect_host"):
                api.url = f"{urlsplit(api.url).scheme}://{host}"
            case "confirmed" | "binded_redirect" | "expired" | "verify_code_blocked":
                return polled
        await asyncio.sleep(POLL_SECONDS)
