"""Turns a script's verbs into calls of whichever tools a CLI offers."""

import json

from conversation import Call, Json

SHELLS = ("Bash", "exec_command", "run_shell_command", "bash", "shell")

# The tools that can serve each verb, best first. Codex reads and patches through its shell, and
# Goose reads through its own.
CANDIDATES = {
    "RUN": SHELLS,
    "SPAWN": SHELLS,
    "ESCALATE": SHELLS,
    "READ": ("Read", "read_file", "read", "view", "exec_command", "shell"),
    "WRITE": ("Write", "write_file", "write", "create", "exec_command"),
    "ASK": ("AskUserQuestion", "request_user_input", "ask_user_question", "ask_user", "question"),
}
VERBS = (*CANDIDATES, "TOOL")


def offered(verb: str, argument: str, tools: dict[str, Json]) -> str | None:
    """The name of the tool for this line of a script, if it is a call and the CLI has one."""
    if verb == "TOOL":
        wanted = argument.partition(" ")[0]
        return wanted if wanted in tools else next((n for n in tools if n.endswith(wanted)), None)
    unqualified = {name.rpartition("/")[2]: name for name in tools}
    return next((unqualified[n] for n in CANDIDATES.get(verb, ()) if n in unqualified), None)


def call(verb: str, argument: str, tools: dict[str, Json]) -> Call | None:
    name = offered(verb, argument, tools)
    if name is None:
        return None
    if verb == "TOOL":
        return Call(name, json.loads(argument.partition(" ")[2] or "{}"))
    return Call(name, fit(every_spelling(verb, argument), tools[name]))


def every_spelling(verb: str, argument: str) -> Json:
    """The arguments for a verb, under each name that some CLI has for them."""
    path = {"file_path": argument, "filePath": argument, "path": argument}
    command = {"command": argument, "cmd": argument}
    text = {"content": "hello\n", "file_text": "hello\n"}
    patch = f"*** Begin Patch\n*** Add File: {argument}\n+hello\n*** End Patch"
    options = [{"label": label, "description": label.lower()} for label in ("Red", "Blue")]
    question = {"id": "colour", "header": "Colour", "question": argument, "options": options}
    spellings: dict[str, Json] = {
        "RUN": command,
        "SPAWN": {
            **command,
            "run_in_background": True,
            "is_background": True,
            "yield_time_ms": 250,
        },
        "ESCALATE": {
            **command,
            "sandbox_permissions": "require_escalated",
            "justification": "the script says so",
        },
        "READ": {**path, **dict.fromkeys(command, f"cat '{argument}'")},
        "WRITE": {**path, **text, "cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"},
        "ASK": {"questions": [question]},
    }
    return spellings[verb]


def fit(values: Json, schema: Json) -> Json:
    """Keeps the values that the schema knows, and makes up the others that it requires."""
    known: Json = schema.get("properties", {})
    fitted = {name: value for name, value in values.items() if name in known}
    for name, value in fitted.items():
        items = known[name].get("items", {})
        items = schema.get("$defs", {}).get(items.get("$ref", "").rpartition("/")[2], items)
        if isinstance(value, list) and "properties" in items:
            fitted[name] = [fit(item, items) for item in value]
    for name in schema.get("required", []):
        is_flag = str(known.get(name, {}).get("type")).lower() == "boolean"
        fitted.setdefault(name, False if is_flag else "scripted")
    return fitted
