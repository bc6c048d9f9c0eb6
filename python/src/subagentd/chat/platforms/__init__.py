"""The adapters. Each SDK is imported only if its platform is in use."""

from ..config import (
    Account,
    Config,
    FeishuAccount,
    SlackAccount,
    TelegramAccount,
    WeChatAccount,
    WeComAccount,
)
from ..platform import Platform


def load(account: Account) -> Platform:
    """Call it outside any event loop: Feishu's SDK takes the loop that it finds on import."""
    match account:
        case FeishuAccount():
            from .feishu import Feishu

            return Feishu(account)
        case WeChatAccount():
            from .wechat import WeChat

            return WeChat(account)
        case WeComAccount():
            from .wecom import WeCom

            return WeCom(account)
        case TelegramAccount():
            from .telegram import Telegram

            return Telegram(account)
        case SlackAccount():
            from .slack import Slack

            return Slack(account)
    raise TypeError(f"no adapter takes {type(account).__name__}")


def load_all(config: Config) -> dict[str, Platform]:
    return {name: load(account) for name, account in config.accounts.items()}
