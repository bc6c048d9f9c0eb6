"""Where the daemon is and which token to show it, found as the command line finds them."""

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

from .errors import SubagentdError, UnreachableError

#: Only a sandbox has this file. Its gate passes calls on, with the task's own token.
SANDBOX_MARK = Path("/run/subagentd/task")
GATE_URL = "http://127.0.0.1:61420"


@dataclass(frozen=True)
class Address:
    url: str
    token: str


def xdg_directory(variable: str, default: str) -> Path:
    named = Path(os.environ.get(variable, ""))
    return named if named.is_absolute() else Path.home() / default


def find(url: str | None, token: str | None, home: Path | None) -> Address:
    """What is not given comes from the environment, and then from the daemon's home."""
    url = (url or os.environ.get("SUBAGENTD_URL", "")).strip()
    token = (token or os.environ.get("SUBAGENTD_TOKEN", "")).strip()
    if not (url and token):
        home = (home or _default_home()).expanduser()
        url = url or _running_in(home)
        if not url and SANDBOX_MARK.exists():
            return Address(GATE_URL, "none")
        if not url:
            raise UnreachableError(
                f"no daemon is running in {home}; start one with `subagentd serve`"
            )
        token = token or _main_token(home)
    if not url.startswith(("http://", "https://")):
        raise SubagentdError(f"the daemon's URL {url!r} must begin with http:// or https://")
    if not (token.isascii() and token.isprintable()):
        raise SubagentdError("the daemon's token has a character that no token has; copy it again")
    return Address(url.rstrip("/"), token)


def _default_home() -> Path:
    if named := os.environ.get("SUBAGENTD_HOME"):
        return Path(named)
    return xdg_directory("XDG_STATE_HOME", ".local/state") / "subagentd"


def _running_in(home: Path) -> str:
    # A killed daemon leaves its URL behind, and whoever has that port now must not get the token.
    try:
        url = (home / "url").read_text().strip()
        with (home / "daemon.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return url
    except OSError:
        pass
    return ""


def _main_token(home: Path) -> str:
    try:
        return (home / "token").read_text().strip()
    except OSError as error:
        raise SubagentdError(
            f"cannot read {home / 'token'}: {error.strerror}; set SUBAGENTD_TOKEN"
        ) from error
