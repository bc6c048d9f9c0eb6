"""`subagentd-chat setup PLATFORM`: gets credentials and a first admin, and writes them down."""

import asyncio
import os
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from ...client import Client
from ...errors import SubagentdError
from .. import platforms
from ..config import ACCOUNTS, Account, Config, ConfigError, read_text
from ..files import replace_file
from ..platform import Platform
from . import feishu, slack, wechat
from .pairing import pair
from .terminal import ask

STEPS = {
    "telegram": "Send /newbot to @BotFather in Telegram, which gives you a token.",
    "wecom": "In WeCom, make a smart bot in API mode with a long connection. Copy what it shows.",
    "slack": slack.STEPS,
}


def set_up(name: str, api: str | None, path: Path) -> None:
    try:
        document = tomlkit.parse(read_text(path) if path.exists() else "")
    except TOMLKitError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error
    # Before anything is scanned: an app that was made and could not be saved would be lost.
    general = {key: value for key, value in document.unwrap().items() if key not in ACCOUNTS}
    config = Config.of(general, str(path))
    usual = ACCOUNTS[name].model_fields["api"].default
    if not isinstance(table := document.setdefault(name, tomlkit.table()), dict):
        raise ConfigError(f"{path}: `{name}` must be a table, [{name}]")

    def save() -> None:
        replace_file(path, tomlkit.dumps(document), 0o600)

    api = (api or table.get("api") or usual).rstrip("/")
    settings, admin = _credentials(name, api, table)
    table.update({"api": api} | settings)
    if table["api"] == usual:
        del table["api"]
    # What a scan has given cannot be had again, so it is saved before it is tried.
    if name not in STEPS:
        save()
    account = Config.of({name: document.unwrap()[name]}, str(path)).accounts[name]
    admin = asyncio.run(_prove(platforms.load(account), account, admin))
    if admin and admin not in account.admins:
        table["admins"] = [*account.admins, admin]
    save()
    if not (config.project or config.cwd) and (project := _choose_project(config)):
        document["project"] = project
        save()
    print(f"Wrote {path}")
    print("Next: start `subagentd-chat`, or restart it. `subagentd-chat doctor` checks it.")


def _credentials(name: str, api: str, table: dict[str, Any]) -> tuple[dict[str, str], str | None]:
    if name == "feishu":
        return asyncio.run(feishu.register(api))
    if name == "wechat":
        return asyncio.run(wechat.sign_in(api, table.get("token")))
    print(STEPS[name])
    settings = {}
    for key, field in ACCOUNTS[name].model_fields.items():
        if not field.is_required() or os.environ.get(f"{name}_{key}".upper()):
            continue
        keeps = " (Enter keeps the present one)" if key in table else ""
        typed = ask(f"The {key.replace('_', ' ')}{keeps}", hidden=True)
        settings[key] = typed or table.get(key, "")
    return settings, None


async def _prove(platform: Platform, account: Account, admin: str | None) -> str | None:
    """Signs in, and finds an admin if there is none yet."""
    try:
        if admin:
            return admin
        print(f"Signed in as {(bot := await platform.check())}.")
        return None if account.admins else await pair(platform, bot)
    finally:
        await platform.close()


def _choose_project(config: Config) -> str | None:
    try:
        with Client(config.daemon.url, config.daemon.token, retry_for=0) as daemon:
            names = [project.name for project in daemon.projects().projects]
    except SubagentdError:
        names = []
    if len(names) == 1:
        print(f"New chats start in the project {names[0]}.")
        return names[0]
    how = "pick one in the chat with /project" if names else "add one with `subagentd project add`"
    print(f"No project is set: {how}, or set `project` in the config.")
    return None
