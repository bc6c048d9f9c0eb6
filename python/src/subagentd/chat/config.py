"""`chat.toml`: what it may hold, and reading it with errors that name the line or the key."""

import difflib
import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pytimeparse2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from ..discovery import xdg_directory
from ..options import Mode

Language = Literal["en", "zh"]

_URL = re.compile(r"(http|ws)s?://([^\s/]*@)?([^\s/:@\[\]]+|\[[\w:.]+\])(:[0-9]+)?([/?]\S*)?")


class ConfigError(Exception):
    pass


def narrow(text: str) -> str:
    """As typed without an input method for Chinese: no full-width characters, no outer spaces."""
    return unicodedata.normalize("NFKC", text).strip()


def _seconds(given: object) -> object:
    if not isinstance(given, str):
        return given
    seconds = pytimeparse2.parse(narrow(given))
    if seconds is None:
        raise ValueError(f'{given!r} is no duration; write one such as "5s"')
    return seconds


def _url(given: str) -> str:
    if not _URL.fullmatch(given):
        raise ValueError(f"{given!r} is no URL; write one such as https://example.com")
    return given.rstrip("/")


def _secret(given: str) -> str:
    if not re.fullmatch("[!-~]+", given):
        raise ValueError("is empty, or has a space or a character that none has; copy it again")
    return given


def _user(given: str) -> str:
    if re.search(r"[\s,;、]", given):
        raise ValueError(f'{given!r} is more than one id; write them as ["one", "other"]')
    return given


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str | int) else given


def _choice(given: object) -> object:
    return narrow(given).lower() if isinstance(given, str) else given


Seconds = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False), BeforeValidator(_seconds)]
Name = Annotated[str, AfterValidator(narrow)]
Users = Annotated[list[Annotated[Name, AfterValidator(_user)]], BeforeValidator(_as_list)]
Url = Annotated[Name, AfterValidator(_url)]
Secret = Annotated[Name, AfterValidator(_secret)]


class Table(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _has_only_known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key in Config.model_fields.keys() - cls.model_fields.keys():
                raise ValueError(f"`{key}` belongs above the first [table]")
            if key not in cls.model_fields:
                near = difflib.get_close_matches(key.lower(), cls.model_fields, 1)
                hint = f"did you mean `{near[0]}`?" if near else "docs/chat.md lists the keys"
                raise ValueError(f"unknown key `{key}`; {hint}")
        return given


class Account(Table):
    """A platform's table. Each credential may instead be a variable, such as `TELEGRAM_TOKEN`."""

    platform: ClassVar[str]
    #: For a chat that has not yet shown its own.
    language: ClassVar[Language] = "en"

    admins: Users = []
    users: Users = []
    api: Url
    #: A connection that is silent for this long is rebuilt.
    silence: Seconds = 90

    @model_validator(mode="before")
    @classmethod
    def _from_variables(cls, given: Any) -> Any:
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        found = {name: os.environ.get(f"{cls.platform}_{name}".upper()) for name in required}
        found = {name: value for name, value in found.items() if value}
        return found | given if isinstance(given, dict) else given


class FeishuAccount(Account):
    platform = "feishu"
    language = "zh"
    app_id: Secret
    app_secret: Secret
    api: Url = "https://open.feishu.cn"
    # Feishu has a ping sent every two minutes.
    silence: Seconds = 300


class WeChatAccount(Account):
    platform = "wechat"
    language = "zh"
    token: Secret
    api: Url = "https://ilinkai.weixin.qq.com"
    cdn: Url = "https://novac2c.cdn.weixin.qq.com/c2c"


class WeComAccount(Account):
    platform = "wecom"
    language = "zh"
    bot_id: Secret
    secret: Secret
    api: Url = "wss://openws.work.weixin.qq.com"
    #: Needed only if it has a space, to tell where a mention ends.
    name: str | None = None
    ca_file: Path | None = None


class TelegramAccount(Account):
    platform = "telegram"
    token: Secret
    api: Url = "https://api.telegram.org"

    @field_validator("admins", "users")
    @classmethod
    def _are_numbers(cls, users: list[str]) -> list[str]:
        if name := next((it for it in users if not it.isdigit()), None):
            raise ValueError(f"{name!r} is no Telegram id; the log shows that of whoever writes")
        return users


class SlackAccount(Account):
    platform = "slack"
    bot_token: Secret
    app_token: Secret
    api: Url = "https://slack.com/api"


ACCOUNTS = {kind.platform: kind for kind in Account.__subclasses__()}


class Daemon(Table):
    url: Url | None = None
    token: Secret | None = None


class Config(Table):
    project: str | None = None
    cwd: str | None = None
    agent: Name | None = None
    model: Name | None = None
    mode: Annotated[Mode | None, BeforeValidator(_choice)] = None
    worktree: bool = True
    language: Annotated[Language | None, BeforeValidator(_choice)] = None
    progress: Seconds = 5
    state: Path | None = None
    daemon: Daemon = Daemon()
    feishu: FeishuAccount | None = None
    wechat: WeChatAccount | None = None
    wecom: WeComAccount | None = None
    telegram: TelegramAccount | None = None
    slack: SlackAccount | None = None

    @property
    def accounts(self) -> dict[str, Account]:
        return {name: account for name in ACCOUNTS if (account := getattr(self, name))}

    @property
    def state_file(self) -> Path:
        return self.state or state_directory() / "chat.sqlite"

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}") from error
        config = cls.of(fields, str(path))
        # A service starts in another directory than the shell did.
        config.state = config.state and path.parent / config.state.expanduser()
        if (wecom := config.wecom) and wecom.ca_file:
            wecom.ca_file = path.parent / wecom.ca_file.expanduser()
            if not wecom.ca_file.is_file():
                raise ConfigError(f"{path}: `wecom.ca_file`: there is no {wecom.ca_file}")
        return config

    @classmethod
    def of(cls, fields: dict[str, Any], source: str) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            # Not its own text, which shows the values, secrets among them.
            raise ConfigError(f"{source}: {'; '.join(map(_complaint, error.errors()))}") from None


def _complaint(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"set `{key}`, or the variable {key.replace('.', '_').upper()}"
    why = error["msg"].removeprefix("Value error, ")
    return f"`{key}`: {why}" if key else why


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError as error:
        remedy = "make it with `subagentd-chat setup PLATFORM`"
        raise ConfigError(f"there is no {path}; {remedy}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not in UTF-8; save it in that encoding") from error


def config_directory() -> Path:
    return xdg_directory("XDG_CONFIG_HOME", ".config")


def default_path() -> Path:
    return config_directory() / "subagentd/chat.toml"


def state_directory() -> Path:
    return xdg_directory("XDG_STATE_HOME", ".local/state") / "subagentd-chat"
