"""The command `subagentd-chat`."""

import argparse
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path


def parser() -> argparse.ArgumentParser:
    def with_config(it: argparse.ArgumentParser) -> argparse.ArgumentParser:
        about = "default: ~/.config/subagentd/chat.toml"
        it.add_argument(
            "--config", type=Path, metavar="FILE", default=argparse.SUPPRESS, help=about
        )
        return it

    top = argparse.ArgumentParser(
        prog="subagentd-chat",
        description="Runs subagentd's tasks from Feishu, WeChat, WeCom, Telegram and Slack.",
    )
    with_config(top).add_argument("--version", action="version", version=version("subagentd"))
    commands = top.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return with_config(commands.add_parser(name, help=about, description=about))

    command("run", "run the gateway (the default)")
    setup = command("setup", "connect a platform, and write it to the config")
    platforms = ["feishu", "wechat", "wecom", "telegram", "slack"]
    setup.add_argument("platform", type=str.lower, choices=platforms)
    setup.add_argument("--api", metavar="URL", help="the platform's, if not the usual one")
    doctor = command("doctor", "check the config, the daemon and each platform")
    doctor.add_argument("--json", action="store_true", help="print the report as JSON")
    service = command("service", "run the gateway under systemd")
    service.add_argument("action", choices=["install"], help="write a user unit")
    service.add_argument("--print", action="store_true", help="print the unit instead")
    return top


def main() -> None:
    given = parser().parse_args()
    # The command is installed with the client alone, too.
    if not all(map(find_spec, ["markdown_it", "pytimeparse2", "tomlkit"])):
        sys.exit("subagentd-chat: install the package with its extra, as `subagentd[chat]`")
    from . import cli

    sys.exit(cli.exit_code("subagentd-chat", lambda: cli.obey(given)))


if __name__ == "__main__":
    main()
