"""The client and /openapi.json name the same routes, options and fields, with the same types.

Both are flattened to lines such as `requests[].kind: string`, so that a failure shows the drift.
"""

import inspect
import types
import typing
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Required, get_args, get_origin

import pytest
from harness import Daemon

from subagentd import events, models, streams, webhooks
from subagentd.calls import route
from subagentd.routes import Routes

SCALARS = {str: "string", datetime: "string", bool: "boolean", int: "integer", float: "number"}
ROUTES = {name: it.describe for name, it in vars(Routes).items() if isinstance(it, route)}
STREAMS = [streams.TaskEvents("id", 0).call(), streams.AllTasks().call(), streams.log_of("id")]


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("drift")) as daemon:
        return daemon.call("/openapi.json")


def documented(document, schema, path=""):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name == "Event":
            return {f"{path}: event"}
        return documented(document, document["components"]["schemas"][name], path)
    parts = [it for key in ("allOf", "oneOf", "anyOf") for it in schema.get(key, [])]
    lines = {line for part in parts for line in documented(document, part, path)}
    kinds = schema.get("type", [] if parts else "any")
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        if kind == "array":
            lines |= documented(document, schema["items"], f"{path}[]")
        elif kind == "object" and "properties" in schema:
            for name, field in schema["properties"].items():
                lines |= documented(document, field, f"{path}.{name}")
            lines |= {f"{path}.{name}: required" for name in schema.get("required", [])}
        elif kind == "object":
            values = schema.get("additionalProperties")
            lines |= documented(document, values if isinstance(values, dict) else {}, f"{path}.*")
        else:
            lines |= {f"{path}: {kind}", *(f"{path} = {it}" for it in schema.get("enum", []))}
    return lines


def declared(kind, path=""):
    origin, parts = get_origin(kind), get_args(kind)
    if kind is events.Event:
        return {f"{path}: event"}
    if origin in (Annotated, Required, NotRequired):
        return declared(parts[0], path)
    if origin in (typing.Union, types.UnionType):
        return {line for part in parts for line in declared(part, path)}
    if origin is Literal:
        return {f"{path}: string", *(f"{path} = {it}" for it in parts)}
    if origin in (list, dict):
        return declared(parts[-1], path + ("[]" if origin is list else ".*"))
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        return _object({it: (hints[it], it in kind.__required_keys__) for it in hints}, path)
    if isinstance(kind, type) and issubclass(kind, models.Reply):
        fields = kind.model_fields.items()
        return _object({it.alias or n: (it.annotation, it.is_required()) for n, it in fields}, path)
    return {f"{path}: {({Any: 'any', type(None): 'null'} | SCALARS)[kind]}"}


def _object(fields, path):
    lines = {
        line for name, (kind, _) in fields.items() for line in declared(kind, f"{path}.{name}")
    }
    return lines | {f"{path}.{name}: required" for name, (_, needed) in fields.items() if needed}


def assert_same(what, ours, theirs, *, is_reply):
    """The client may leave a set of names open, and may do without a field of a reply."""
    closed = {line.partition(" = ")[0] for line in ours if " = " in line}
    theirs = {it for it in theirs if " = " not in it or it.partition(" = ")[0] in closed}
    theirs -= {it for it in theirs if it.endswith("= unknown")}
    optional, tolerant = (": required", ": null") if is_reply else (": null", ": null")
    lacking = {it for it in theirs - ours if not it.endswith(optional)}
    surplus = {it for it in ours - theirs if not it.endswith(tolerant)}
    assert (sorted(lacking), sorted(surplus)) == ([], []), f"{what}: (lacking, surplus)"


def parameters(describe):
    """Each one's type, and whether it is required."""
    found = {}
    for name, it in list(inspect.signature(describe).parameters.items())[1:]:
        if it.kind == it.VAR_KEYWORD:
            hints = typing.get_type_hints(get_args(it.annotation)[0])
            found |= {name: (kind, False) for name, kind in hints.items()}
        else:
            found[name] = it.annotation, it.default is it.empty
    return found


def call_of(describe):
    return describe(None, **dict.fromkeys(parameters(describe)))


def operations(document):
    paths = document["paths"].items()
    return {(verb.upper(), path): it for path, verbs in paths for verb, it in verbs.items()}


def test_every_route_and_parameter_has_its_place(document):
    ours = {}
    for call in [*map(call_of, ROUTES.values()), *STREAMS]:
        names = {*call.path, *call.query, *({"Idempotency-Key"} & call.headers.keys())}
        ours.setdefault((call.method, call.template), set()).update(names)
    theirs = {
        # A call that changes the task has no `seq` to wait past.
        key: {it["name"] for it in operation.get("parameters", [])}
        - ({"after"} if key[0] == "POST" else set())
        for key, operation in operations(document).items()
    }
    assert ours == theirs


def test_bodies_have_the_documented_fields(document):
    for name, describe in ROUTES.items():
        call = call_of(describe)
        body = operations(document)[call.method, call.template].get("requestBody")
        theirs = documented(document, body["content"]["application/json"]["schema"]) if body else ()
        ours = _object({it: parameters(describe)[it] for it in call.body or ()}, "")
        assert_same(name, ours, set(theirs), is_reply=False)


def test_replies_have_the_documented_fields(document):
    for name, describe in ROUTES.items():
        call, (kind,) = call_of(describe), get_args(describe.__annotations__["return"])
        replies = operations(document)[call.method, call.template]["responses"]
        contents = (it.get("content", {}) for status, it in replies.items() if status < "300")
        schemas = [it["application/json"]["schema"] for it in contents if "application/json" in it]
        ours = set() if kind in (str, bytes, type(None)) else declared(kind)
        assert_same(
            name,
            ours,
            documented(document, {"oneOf": schemas}) if schemas else set(),
            is_reply=True,
        )


def test_events_webhooks_and_errors_have_the_documented_fields(document):
    schemas = document["components"]["schemas"]
    kinds = {it.rpartition("/")[2] for it in schemas["Event"]["discriminator"]["mapping"].values()}
    classes = events.Event.__subclasses__()
    assert {it.__name__ for it in classes} == kinds - {"UnknownEvent"}
    for kind in (*classes, webhooks.WebhookBody, models.ProblemDetails):
        theirs = documented(document, schemas[kind.__name__])
        assert_same(kind.__name__, declared(kind), theirs, is_reply=True)
