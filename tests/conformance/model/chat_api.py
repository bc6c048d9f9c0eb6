"""OpenAI's Chat Completions API."""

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
    image_at,
    system_text,
    text_of,
)

USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def read(_path: str, body: Json) -> Request:
    functions = [tool["function"] for tool in body.get("tools") or []]
    tools = {function["name"]: function.get("parameters") or {} for function in functions}
    entries = [entry for message in body["messages"] for entry in _entries(message)]
    return Request(
        body["model"],
        entries,
        tools,
        wants_json="response_format" in body,
        system=system_text(body["messages"]),
        effort=body.get("reasoning_effort") or dig(body, "reasoning", "effort") or "",
        schema=dig(body, "response_format", "json_schema", "schema"),
    )


def _entries(message: Json) -> Iterator[Entry]:
    content = message.get("content")
    if message["role"] == "tool":
        yield Entry("result", text_of(content))
    elif message["role"] == "assistant":
        yield Entry("assistant", text_of(content))
    elif message["role"] == "user":
        for block in blocks(content):
            is_image = block["type"] == "image_url"
            yield image_at(block["image_url"]["url"]) if is_image else Entry("user", block["text"])


def _deltas(part: Part) -> list[Json]:
    match part:
        case Text():
            return [{"content": half} for half in part.halves()]
        case Thought(text):
            return [{"reasoning_content": text}]
        case Call(name, arguments, call_id):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": call_id, "type": "function", "function": function}
            return [{"tool_calls": [call]}]


def _head(model: str, kind: str) -> Json:
    return {"id": fresh_id("chat"), "object": kind, "created": 1, "model": model}


def _finish(parts: Parts, usual: str) -> str:
    return parts.reason(usual, length="length", filtered="content_filter")


def whole(model: str, parts: Parts) -> Json:
    message: Json = {"role": "assistant", "content": ""}
    for part in parts:
        for delta in _deltas(part):
            for key, value in delta.items():
                message[key] = message[key] + value if key in message else value
    finish = "tool_calls" if "tool_calls" in message else "stop"
    choice = {"index": 0, "message": message, "finish_reason": _finish(parts, finish)}
    return {**_head(model, "chat.completion"), "choices": [choice], "usage": USAGE}


def stream(model: str, parts: Parts) -> Iterator[Json | str]:
    head, finish = _head(model, "chat.completion.chunk"), "stop"
    for part in parts:
        finish = "tool_calls" if isinstance(part, Call) else finish
        for delta in _deltas(part):
            choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}
            yield {**head, "choices": [choice]}
    last = {"index": 0, "delta": {}, "finish_reason": _finish(parts, finish)}
    yield {**head, "choices": [last], "usage": USAGE}
    yield "[DONE]"
