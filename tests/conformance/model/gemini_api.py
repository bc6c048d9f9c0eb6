"""Google's Gemini API."""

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
    dig,
    text_of,
)

USAGE = {
    "promptTokenCount": INPUT_TOKENS,
    "candidatesTokenCount": OUTPUT_TOKENS,
    "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
}


def read(path: str, body: Json) -> Request:
    tools = {
        function["name"]: function.get("parametersJsonSchema") or function.get("parameters") or {}
        for group in body.get("tools") or []
        for function in group.get("functionDeclarations", [])
    }
    entries = [entry for content in body["contents"] for entry in _entries(content)]
    model = path.rpartition("/")[2].partition(":")[0]
    config = body.get("generationConfig", {})
    thinking = config.get("thinkingConfig", {})
    # Gemini CLI sends the project's instructions as a message, which it renews on every run.
    context = [entry.text for entry in entries if entry.text.startswith("<session_context>")]
    return Request(
        model,
        entries,
        tools,
        wants_json=config.get("responseMimeType") == "application/json",
        system="\n".join([text_of(dig(body, "systemInstruction", "parts")), *context]),
        effort=str(thinking.get("thinkingLevel") or thinking.get("thinkingBudget", "")).lower(),
        schema=config.get("responseJsonSchema") or config.get("responseSchema"),
    )


def _entries(content: Json) -> Iterator[Entry]:
    for part in content.get("parts", []):
        if content.get("role") == "model":
            yield Entry("assistant", part.get("text", ""))
        elif "functionResponse" in part:
            response = part["functionResponse"].get("response", {})
            yield Entry("result", str(response.get("output", json.dumps(response))))
        elif "inlineData" in part:
            yield Entry("image", part["inlineData"]["mimeType"])
        elif "text" in part:
            yield Entry("user", part["text"])


def _pieces(part: Part) -> list[Json]:
    match part:
        case Text():
            return [{"text": half} for half in part.halves()]
        case Thought(text):
            return [{"text": text, "thought": True}]
        case Call(name, arguments):
            return [{"functionCall": {"name": name, "args": arguments}}]


def _candidate(pieces: list[Json]) -> Json:
    return {"index": 0, "content": {"role": "model", "parts": pieces}}


def whole(model: str, parts: Parts) -> Json:
    pieces = [piece for part in parts for piece in _pieces(part)] or [{"text": ""}]
    reason = parts.reason("STOP", length="MAX_TOKENS", filtered="SAFETY")
    candidate = _candidate(pieces) | {"finishReason": reason}
    return {"candidates": [candidate], "usageMetadata": USAGE, "modelVersion": model}


def stream(model: str, parts: Parts) -> Iterator[Json | str]:
    for part in parts:
        for piece in _pieces(part):
            yield {"candidates": [_candidate([piece])]}
    yield whole(model, Parts(iter(()), parts.early_end))
