"""The manifest of the Slack app."""

import json
from urllib.parse import urlencode

MANIFEST = {
    "display_information": {"name": "subagentd", "description": "Coding agents, from a chat"},
    "features": {
        "bot_user": {"display_name": "subagentd", "always_online": True},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        "slash_commands": [
            {"command": "/subagentd", "description": "Run a command", "usage_hint": "status"}
        ],
    },
    "oauth_config": {
        "scopes": {
            "bot": [
                "app_mentions:read",
                "channels:history",
                "chat:write",
                "commands",
                "files:read",
                "files:write",
                "groups:history",
                "im:history",
            ]
        }
    },
    "settings": {
        "event_subscriptions": {"bot_events": ["app_mention", "message.im"]},
        "interactivity": {"is_enabled": True},
        "socket_mode_enabled": True,
    },
}

_QUERY = urlencode({"new_app": 1, "manifest_json": json.dumps(MANIFEST, separators=(",", ":"))})

STEPS = f"""1. Open this link, which makes the app from our manifest:

https://api.slack.com/apps?{_QUERY}

2. Under Basic Information, generate an app-level token with the scope connections:write.
3. Under Install App, install it, which gives the bot token."""
