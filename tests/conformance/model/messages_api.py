"""Anthropic's Messages API."""

import json
from collections.abc import Iterator

from conversation import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Call,
    Entry,
    Json,
    Part,
    Parts,
    Request,
    Text,
    Thought,
    blocks,
    dig,
    fresh_id,
    system_text,
    text_of,
)

# Older versions of Claude Code put a message that joins a turn into a tool's result, after this.
JOINED = "<system-reminder>\nThe user sent a new message"


def read(_path: str, body: Json) -> Request:
    tools = {tool["name"]: tool.get("input_schema", {}) for tool in body.get("tools", [])}
    entries = [entry for message in body["messages"] for entry in _entries(message)]
    return Request(
        body["model"],
        entries,
        tools,
        system=f"{text_of(body.get('system'))}\n{system_text(body['messages'])}",
        effort=dig(body, "output_config", "effort") or "",
        # Claude Code has the model give its answer to a tool.
        schema=dig(body, "output_config", "format", "schema") or tools.get("StructuredOutput"),
    )


def _entries(message: Json) -> Iterator[Entry]:
    for block in blocks(message["content"]):
        if message["role"] == "assistant":
            yield Entry("assistant", block.get("text", ""))
        elif block["type"] == "tool_result":
            result, _, joined = text_of(block.get("content")).partition(JOINED)
            yield Entry("result", result)
            if joined:
                yield Entry("user", joined)
        elif block["type"] == "image":
            yield Entry("image", block["source"]["media_type"])
        elif message["role"] == "system":
            # Mostly the CLI's own context, but this is also how a message joins a turn.
            yield Entry("user", f"<system>\n{block.get('text', '')}\n</system>")
        elif block["type"] == "text":
            yield Entry("user", block["text"])


def _block(part: Part) -> tuple[Json, Json, list[Json]]:
    """A content block: whole, as it starts in a stream, and the deltas in between."""
    match part:
        case Text(text):
            deltas = [{"type": "text_delta", "text": half} for half in part.halves()]
            return {"type": "text", "text": text}, {"text": ""}, deltas
        case Thought(text):
            deltas = [
                {"type": "thinking_delta", "thinking": text},
                {"type": "signature_delta", "signature": "signed"},
            ]
            block = {"type": "thinking", "thinking": text, "signature": "signed"}
            return block, {"thinking": "", "signature": ""}, deltas
        case Call(name, arguments, call_id):
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]
            call = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
            return call, {"input": {}}, deltas


def _message(model: str, content: list[Json], stop_reason: str | None) -> Json:
    return {
        "id": fresh_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _stop_reason(parts: Parts, content: list[Json]) -> str:
    usual = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
    return parts.reason(usual, length="max_tokens", filtered="refusal")


def whole(model: str, parts: Parts) -> Json:
    content = [_block(part)[0] for part in parts]
    return _message(model, content, _stop_reason(parts, content))


def stream(model: str, parts: Parts) -> Iterator[Json | str]:
    yield {"type": "message_start", "message": _message(model, [], None)}
    content = []
    for index, part in enumerate(parts):
        block, emptied, deltas = _block(part)
        content.append(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": _stop_reason(parts, content), "stop_sequence": None},
        "usage": {"output_tokens": OUTPUT_TOKENS},
    }
    yield {"type": "message_stop"}
