"""Reads the settings and runs the bot. Secrets come from the environment, where `ps` shows none."""

import argparse
import asyncio
import logging
import os
import sys
from contextlib import suppress

import aiohttp
from aiohttp import web

from .bot import Bot
from .chat import BusyError, Platform, RejectedError
from .daemon import Daemon

# A webhook holds a request twice, and a request holds a whole patch.
LARGEST_BODY = 64 * 1024 * 1024


def required(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"chatbot: set {name}; docs/bots.md says how")


def connect(name: str, api: str | None, http: aiohttp.ClientSession) -> Platform:
    if name == "telegram":
        from .telegram import Telegram

        return Telegram(http, api or "https://api.telegram.org", required("TELEGRAM_TOKEN"))
    from .feishu import Feishu

    app = required("FEISHU_APP_ID"), required("FEISHU_APP_SECRET")
    return Feishu(http, api or "https://open.feishu.cn", *app, required("FEISHU_ENCRYPT_KEY"))


async def serve(given: argparse.Namespace) -> None:
    timeout = aiohttp.ClientTimeout(total=60)
    # Only the platform is reached through HTTPS_PROXY.
    async with (
        aiohttp.ClientSession(timeout=timeout, trust_env=True) as outside,
        aiohttp.ClientSession(timeout=timeout) as inside,
    ):
        url = os.environ.get("SUBAGENTD_URL", "http://127.0.0.1:7420")
        bot = Bot(
            platform=connect(given.platform, given.api, outside),
            daemon=Daemon(inside, url, required("SUBAGENTD_TOKEN")),
            users=frozenset(given.allow),
            options={"agent": given.agent, "cwd": given.cwd, "mode": given.mode},
            hook_url=f"http://127.0.0.1:{given.port}/hook",
            progress_every=given.progress,
        )
        app = web.Application(client_max_size=LARGEST_BODY)
        app.add_routes([web.post("/hook", bot.on_webhook), *bot.platform.routes(bot)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", given.port).start()
            logging.info("listening on 127.0.0.1:%s", given.port)
            await bot.platform.run(bot)
        finally:
            await runner.cleanup()


def main() -> None:
    parser = argparse.ArgumentParser(prog="chatbot", description="A chat bot for subagentd.")
    option = parser.add_argument
    option("platform", choices=["telegram", "feishu"])
    option("--allow", action="append", default=[], metavar="USER", help="a user's id (repeatable)")
    option("--cwd", required=True, type=os.path.abspath, help="where the agent works")
    option("--agent", help="default: the daemon's")
    option("--mode", default="edit", choices=["read-only", "ask", "edit", "full"])
    option("--port", type=int, default=8080, help="on 127.0.0.1 (default: %(default)s)")
    option("--progress", default="5s", help="the time between edits (default: %(default)s)")
    option("--api", metavar="URL", help="the platform's, such as https://open.larksuite.com")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(parser.parse_args()))
    except (BusyError, RejectedError, OSError) as error:
        sys.exit(f"chatbot: {error}")


if __name__ == "__main__":
    main()
