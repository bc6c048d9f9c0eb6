"""How tasks and requests read in a chat."""

from .daemon import Json

HELP = """Write what the agent should do. Later messages go to the same agent.
/status shows what it is doing
/stop stops it; your next message resumes it
/new stops it and starts afresh"""

MOST_PIECES = 5
TAIL_LINES = 6
FINISHED = ("success", "error", "stopped")


def status(task: Json) -> str:
    match task["status"]:
        case "success" | "idle":
            return "Done."
        case "stopped":
            return "Stopped."
        case "error":
            return f"Failed: {task['error']['message']}\n{task['error'].get('hint') or ''}".strip()
        case _:
            tail = "\n".join(task["stdout_tail"].splitlines()[-TAIL_LINES:])
            return f"{task['activity'] or task['status'].capitalize()}\n\n{tail}".strip()


def request(asked: Json) -> str:
    if asked["kind"] == "question":
        return f"{asked['detail']}\n\nChoose, or write your answer."
    return f"Allow this?\n\n{asked['detail']}\n\nWriting instead denies it, with your note."


def choices(asked: Json) -> list[tuple[str, Json]]:
    """Each button's label, and the answer that it gives."""
    if asked["kind"] == "question":
        return [(option, {"answer": option}) for option in asked["options"]]
    return [
        ("Allow", {"decision": "allow"}),
        ("Always allow", {"decision": "allow", "remember": True}),
        ("Deny", {"decision": "deny"}),
    ]


def head(text: str, limit: int) -> str:
    """At most `limit` bytes, cut between characters."""
    return text.encode()[:limit].decode(errors="ignore")


def pieces(text: str, limit: int, rest: str) -> list[str]:
    """Splits text into a few messages, at line ends if it can. `rest` stands for any more."""
    found: list[str] = []
    while text and len(found) < MOST_PIECES:
        piece = head(text, limit)
        line_end = piece.rfind("\n") + 1
        if piece != text and line_end > len(piece) // 2:
            piece = piece[:line_end]
        text = text[len(piece) :]
        if piece.strip():
            found.append(piece)
    return [*found, rest] if text else found
