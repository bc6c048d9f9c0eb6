"""OpenAI's Responses API."""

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


def read(_path: str, body: Json) -> Request:
    entries = [entry for item in body["input"] for entry in _entries(item)]
    return Request(
        body["model"],
        entries,
        dict(_tools(body.get("tools", []))),
        system=f"{body.get('instructions', '')}\n{system_text(body['input'])}",
        effort=dig(body, "reasoning", "effort") or "",
        schema=dig(body, "text", "format", "schema"),
    )


def _tools(tools: list[Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    """A tool in a namespace, as an MCP server's are, is called `namespace/name` here."""
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _tools(tool["tools"], f"{tool['name']}/")
        elif tool["type"] == "function":
            yield prefix + tool["name"], tool.get("parameters", {})


def _entries(item: Json) -> Iterator[Entry]:
    if item.get("type", "").endswith("_call_output"):
        yield Entry("result", text_of(item["output"]))
    elif item.get("role") == "assistant":
        yield Entry("assistant", text_of(item["content"]))
    elif item.get("role") == "user":
        for block in blocks(item["content"]):
            is_image = block["type"] == "input_image"
            yield image_at(block["image_url"]) if is_image else Entry("user", block["text"])


def _item(part: Part) -> tuple[Json, Json, list[Json]]:
    """An output item: whole, as it starts in a stream, and the events in between."""
    events: list[Json]
    match part:
        case Text(text):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content}
            events = [
                {"type": "response.output_text.delta", "content_index": 0, "delta": half}
                for half in part.halves()
            ]
            return item, {"content": []}, events
        case Thought(text):
            item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}
            events = [
                {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": text}
            ]
            return item, {"summary": []}, events
        case Call(qualified, arguments, call_id):
            namespace, _, name = qualified.rpartition("/")
            item = {"type": "function_call", "call_id": call_id, "name": name}
            item |= {"namespace": namespace} if namespace else {}
            return item | {"arguments": json.dumps(arguments)}, {"arguments": ""}, []


def _response(model: str, status: str, output: list[Json]) -> Json:
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    head = {"id": fresh_id("resp"), "object": "response", "model": model}
    return {**head, "status": status, "output": output, "usage": usage}


def _end(parts: Parts) -> Json:
    if reason := parts.reason("", length="max_output_tokens", filtered="content_filter"):
        return {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return {"status": "completed"}


def whole(model: str, parts: Parts) -> Json:
    return _response(model, "completed", [_item(part)[0] for part in parts]) | _end(parts)


def stream(model: str, parts: Parts) -> Iterator[Json | str]:
    response = _response(model, "in_progress", [])
    yield {"type": "response.created", "response": response}
    for index, part in enumerate(parts):
        item, emptied, events = _item(part)
        item["id"] = fresh_id("item")
        place = {"output_index": index, "item_id": item["id"]}
        yield {"type": "response.output_item.added", **place, "item": item | emptied}
        yield from (event | place for event in events)
        yield {"type": "response.output_item.done", **place, "item": item}
        response["output"].append(item)
    end = _end(parts)
    yield {"type": f"response.{end['status']}", "response": response | end}
