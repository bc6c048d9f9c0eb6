"""The chat gateway with flags in place of a config file. Secrets come from the environment."""

import argparse
import asyncio
import hashlib
import logging
import os
import sys
from functools import partial

from aiohttp import web

from subagentd.chat import platforms
from subagentd.chat.cli import exit_code
from subagentd.chat.config import Config, ConfigError, state_directory
from subagentd.chat.gateway import Gateway, start_logging
from subagentd.chat.platform import Platform

from .hooks import take_over

# A webhook holds a request twice, and a request holds a whole patch.
LARGEST_BODY = 64 * 1024 * 1024


def required(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise ConfigError(f"set {name}; docs/bots.md says how")
    return value


def configure(given: argparse.Namespace) -> Config:
    token = required("SUBAGENTD_TOKEN")
    # A token has conversations of its own, so it has state of its own too.
    owner = hashlib.sha256(token.encode()).hexdigest()[:16]
    fields = {
        **{name: getattr(given, name) for name in ("cwd", "agent", "mode", "progress")},
        "worktree": False,
        "language": "en",
        "state": state_directory() / f"chatbot-{given.platform}-{owner}.sqlite",
        "daemon": {"url": os.environ.get("SUBAGENTD_URL", "http://127.0.0.1:7420"), "token": token},
        given.platform: {"admins": given.allow} | ({"api": given.api} if given.api else {}),
    }
    return Config.of(fields, "the options")


def run(given: argparse.Namespace) -> None:
    config, app = configure(given), web.Application(client_max_size=LARGEST_BODY)
    if config.feishu:
        from subagentd.chat.platforms.feishu_callback import FeishuCallback

        feishu = FeishuCallback(config.feishu, required("FEISHU_ENCRYPT_KEY"))
        app.router.add_post("/feishu", feishu.receive)
        loaded: dict[str, Platform] = {feishu.name: feishu}
    else:
        loaded = platforms.load_all(config)
    asyncio.run(serve(config, loaded, app, given.port))


async def serve(
    config: Config, loaded: dict[str, Platform], app: web.Application, port: int
) -> None:
    async with Gateway.open(config, loaded) as gateway:
        app.router.add_post("/hook", partial(take_over, gateway))
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            logging.getLogger("subagentd").info("listening on 127.0.0.1:%s", port)
            await gateway.run()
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
    start_logging()
    sys.exit(min(exit_code("chatbot", partial(run, parser.parse_args())), 1))


if __name__ == "__main__":
    main()
