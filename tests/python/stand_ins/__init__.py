"""The five platforms on loopback, as far as their references and SDKs describe them.

Each is both the platform's API and its users. It refuses what the real one refuses.
"""

from .base import ADMIN, PICTURE, STRANGER, USER, Room
from .feishu import Feishu
from .slack import Slack
from .telegram import Telegram
from .wechat import WeChat
from .wecom import WeCom

ALL = [Feishu, WeChat, WeCom, Telegram, Slack]

__all__ = [
    "ADMIN",
    "ALL",
    "PICTURE",
    "STRANGER",
    "USER",
    "Feishu",
    "Room",
    "Slack",
    "Telegram",
    "WeChat",
    "WeCom",
]
