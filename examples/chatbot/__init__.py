"""A chat bot for Telegram and Feishu: the chat gateway, set up with flags."""
