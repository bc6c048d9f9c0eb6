"""A chat bot for subagentd. `bot` has what it does; `telegram` and `feishu` have the platforms."""
