"""What each command of `subagentd-chat` does, and how it fails."""

import argparse
import asyncio
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from . import doctor, platforms, systemd
from .config import Config, ConfigError, default_path
from .gateway import Gateway, start_logging
from .platform import FatalError, Platform, PlatformError
from .store import StoreError

INTERRUPTED = 130


def obey(given: argparse.Namespace) -> int:
    path: Path = getattr(given, "config", default_path()).expanduser()
    start_logging()
    match given.command:
        case "setup":
            from .setup import set_up

            set_up(given.platform, given.api, path)
        case "service":
            unit = systemd.unit(path)
            print(unit, end="") if given.print else systemd.install(unit)
        case "doctor":
            config = Config.load(path)
            findings = asyncio.run(doctor.examine(config, platforms.load_all(config)))
            print(doctor.as_json(findings) if given.json else doctor.as_table(findings))
            return 0 if all(it.ok for it in findings) else 1
        case _:
            config = Config.load(path)
            if not config.accounts:
                raise ConfigError(f"{path} has no platform; run `subagentd-chat setup PLATFORM`")
            asyncio.run(_serve(config, platforms.load_all(config)))
    return 0


async def _serve(config: Config, loaded: Mapping[str, Platform]) -> None:
    async with Gateway.open(config, loaded) as gateway:
        await gateway.run()


def exit_code(program: str, command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except (ConfigError, PlatformError, StoreError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return systemd.NEEDS_OPERATOR if isinstance(error, ConfigError | FatalError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED
