"""Keeps the requests of schemathesis quick and local, and leads them to real tasks."""

import itertools
import os

import requests
import schemathesis

calls = itertools.count()


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.query and "wait" in case.query:
        case.query["wait"] = "20ms"
    webhook = case.body.get("webhook") if isinstance(case.body, dict) else None
    if isinstance(webhook, dict) and "http" in str(webhook.get("url")).lower():
        webhook["url"] = os.environ["SINK_URL"]
    # A generated id names no task, so alone it would try little more than the 404.
    names = {"id", "key"} & set(case.path_parameters or {})
    if names and next(calls) % 3:
        task = known_task()
        case.path_parameters.update(
            {it: task["task_id" if it == "id" else "conversation"] for it in names}
        )


def known_task():
    """The last one may have been deleted, by an earlier request."""
    url = f"{os.environ['SUBAGENTD_URL']}/v1/conversations/known"
    headers = {"Authorization": f"Bearer {os.environ['SUBAGENTD_TOKEN']}"}
    reply = requests.get(f"{url}?wait=1m", headers=headers)
    if reply.status_code == 404:
        reply = requests.post(f"{url}/messages?wait=1m", json={"message": "hi"}, headers=headers)
    return reply.json()
