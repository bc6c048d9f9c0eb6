"""The table of commands, and telling a command from a message for the agent."""

import difflib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .. import words
from ..config import narrow
from ..document import plain
from ..exchange import Exchange
from ..platform import Message
from ..words import Phrase
from . import race, requests, settings, talk, tasks, usage, work


@dataclass(frozen=True)
class Command:
    name: str
    #: It is given what follows the name.
    run: Callable[[Exchange, str], Awaitable[None]]
    #: For `/help`, which leaves out a command without.
    about: Phrase | None = None
    aliases: tuple[str, ...] = ()


async def _help(exchange: Exchange, _: str) -> None:
    lines = (f"/{it.name} {it.about(exchange.language)}" for it in COMMANDS if it.about)
    exchange.show(plain(words.HELP(exchange.language)), plain(*lines))


async def _whoami(exchange: Exchange, _: str) -> None:
    role = (words.ADMIN if exchange.is_admin else words.USER)(exchange.language)
    exchange.say(words.WHOAMI, user=exchange.message.user, role=role, chat=exchange.key)


COMMANDS = (
    Command("new", tasks.new, Phrase("starts afresh", "开始新任务"), ("新建",)),
    Command("stop", tasks.stop, Phrase("stops the task", "停止任务"), ("停止",)),
    Command("status", tasks.status, Phrase("shows what it is doing", "查看进展"), ("状态",)),
    Command("tasks", tasks.tasks, Phrase("lists this chat's tasks", "列出任务"), ("任务",)),
    Command("switch", tasks.switch, Phrase("goes to another task", "切换任务"), ("切换",)),
    Command("project", settings.project, Phrase("picks the project", "选择项目"), ("项目",)),
    Command("agent", settings.agent, Phrase("picks the agent", "选择智能体"), ("智能体",)),
    Command("model", settings.model, Phrase("picks the model", "选择模型"), ("模型",)),
    Command("mode", settings.mode, Phrase("sets what runs unasked", "设置权限模式"), ("模式",)),
    Command("diff", work.diff, Phrase("shows the changes", "查看改动"), ("改动",)),
    Command("merge", work.merge, Phrase("merges them", "合并改动"), ("合并",)),
    Command("race", race.race, Phrase("has several agents try", "让多个智能体比赛"), ("比赛",)),
    Command("usage", usage.usage, Phrase("shows what was spent", "查看用量"), ("用量",)),
    Command(
        "resume",
        settings.resume,
        Phrase("takes up a terminal's session", "继续终端里的会话"),
        ("继续",),
    ),
    Command("allow", requests.allow, Phrase("allows a request", "批准请求"), ("允许",)),
    Command(
        "deny", requests.deny, Phrase("denies it, with a note", "拒绝请求，可附说明"), ("拒绝",)
    ),
    Command("whoami", _whoami, Phrase("shows your id", "查看你的身份"), ("我是谁",)),
    Command("help", _help, Phrase("shows this", "显示帮助"), ("帮助", "start")),
    Command("answer", requests.answer),
)
_BY_NAME = {name: command for command in COMMANDS for name in (command.name, *command.aliases)}
# A path, as in `/etc/hosts is broken`, is no command. A phone may end a word with a full stop.
_SHAPE = re.compile(r"\s*[/／](\w+)(?:[.。!\uff01?？]+\s*|[\s：，](.*))?", re.DOTALL)
# Chinese is typed without spaces.
_JOINED = re.compile(r"([a-z]+)([\u4e00-\u9fff]\w*)")


def parse(message: Message) -> tuple[str, str] | None:
    """The name in lower case and what follows it, if the message has the shape of a command."""
    text = message.content.text
    # The buttons of the example bot, which may still stand in a chat.
    if message.pressed and re.fullmatch(r"[0-9a-f-]{36}:\d+:\d+", text):
        return "answer", text.replace(":", " ")
    found = _SHAPE.fullmatch(text) or (_SHAPE.fullmatch(f"/{text}") if message.is_slashed else None)
    return found and (narrow(found[1]).lower(), (found[2] or "").strip())


async def obey(exchange: Exchange) -> None:
    name, rest = parse(exchange.message) or ("", "")
    if command := _BY_NAME.get(name):
        await command.run(exchange, rest)
    elif exchange.message.pressed:
        exchange.say(words.CLOSED)
    elif (joined := _JOINED.fullmatch(name)) and joined[1] in _BY_NAME:
        # Not obeyed: `/merge是什么` is a question.
        exchange.say(words.DID_YOU_MEAN, typed=name, meant=" ".join(joined.groups()))
    elif not rest and (near := difflib.get_close_matches(name, _BY_NAME, 1, cutoff=0.7)):
        exchange.say(words.DID_YOU_MEAN, typed=name, meant=near[0])
    else:
        await talk.talk(exchange, exchange.message.content.text)
