"""Running under systemd: the user unit, and the signs of life that it expects."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from ..discovery import xdg_directory
from .config import Config, ConfigError, config_directory
from .files import replace_file

#: The exit code for what a restart cannot mend. It would also evict a rival on WeCom for ever.
NEEDS_OPERATOR = 78
WATCHDOG_SECONDS = 60

UNIT = f"""\
# A user unit, written by `subagentd-chat service install`.
# Put changes in a drop-in, which that command leaves alone: systemctl --user edit subagentd-chat

[Unit]
Description=The chat gateway of subagentd
After=subagentd.service
StartLimitIntervalSec=0

[Service]
{{settings}}
# The platforms' secrets, if they are not in chat.toml, as NAME=value lines.
EnvironmentFile=-%E/subagentd/chat-environment
Type=notify
WatchdogSec={WATCHDOG_SECONDS}
Restart=always
RestartSec=2
RestartPreventExitStatus={NEEDS_OPERATOR}

[Install]
WantedBy=default.target
"""


async def keep_telling() -> None:
    """Says that the gateway is ready, and from then on that its loop still turns."""
    news = b"READY=1"
    while True:
        if address := os.environ.get("NOTIFY_SOCKET"):
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(news, "\0" + address[1:] if address[0] == "@" else address)
        news = b"WATCHDOG=1"
        await asyncio.sleep(WATCHDOG_SECONDS / 3)


def _quoted(text: object) -> str:
    special = {"%": "%%", '"': '\\"', "\\": "\\\\"}
    escaped = (special.get(it, it if it >= " " else f"\\x{ord(it):02x}") for it in str(text))
    return f'"{"".join(escaped)}"'


def unit(config_path: Path) -> str:
    """The config is read now, because a mistake in it would later show only in the journal."""
    Config.load(config_path)
    if any(it in "\"'\\" or it < " " for it in sys.executable):
        raise ConfigError(
            "systemd runs no program with a quote, a backslash or a control character in its "
            f"path; install the gateway elsewhere than {sys.executable}"
        )
    # Spelled out, since systemd may not share this shell's variables.
    variables: dict[str, object] = {
        "XDG_STATE_HOME": xdg_directory("XDG_STATE_HOME", ".local/state")
    }
    if home := os.environ.get("SUBAGENTD_HOME"):
        variables["SUBAGENTD_HOME"] = Path(home).expanduser().absolute()
    if url := os.environ.get("SUBAGENTD_URL"):
        variables["SUBAGENTD_URL"] = url
    # systemd expands `$` only in arguments. `-P` keeps the working directory out of the imports.
    argument = _quoted(config_path.absolute()).replace("$", "$$")
    lines = [f"ExecStart={_quoted(sys.executable)} -P -m subagentd.chat --config {argument} run"]
    lines += [f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()]
    return UNIT.format(settings="\n".join(lines))


def install(text: str) -> None:
    path = config_directory() / "systemd/user/subagentd-chat.service"
    # One that differs may hold the user's own edits.
    earlier = path.read_bytes() if path.is_file() else text.encode()
    if earlier != text.encode():
        kept = path.with_name(f"{path.name}.old")
        kept.write_bytes(earlier)
        print(f"The unit that was there is now {kept}")
    replace_file(path, text, 0o644)
    print(f"""Wrote {path}
Next:
  systemctl --user daemon-reload
  systemctl --user enable subagentd-chat
  systemctl --user restart subagentd-chat
  loginctl enable-linger    # so that it runs while you are logged out
The gateway gets none of this shell's secrets. Put any that chat.toml lacks, as NAME=value lines, in
  {config_directory() / "subagentd/chat-environment"}""")
