"""Tasks that this bot began in release 0.1 report by webhook. The gateway takes them over."""

import base64
import hmac

from aiohttp import web

from subagentd import WebhookError, verify_webhook
from subagentd.chat.follow import told_so_far
from subagentd.chat.gateway import Gateway
from subagentd.chat.platform import Place


async def take_over(gateway: Gateway, request: web.Request) -> web.Response:
    services = gateway.services
    key = hmac.digest((services.config.daemon.token or "").encode(), b"webhook", "sha256")
    secret = f"whsec_{base64.b64encode(key).decode()}"
    try:
        hook = verify_webhook(await request.read(), request.headers, secret)
    except WebhookError:
        return web.Response(status=401)
    task, store, (platform,) = hook.data.task, services.store, services.platforms
    place = Place(platform, task.metadata["chat"])
    if store.watched(task.task_id) is None:
        # Webhooks come in order, so the chat has had all that came before this one.
        told = told_so_far(task)
        told.turn, told.end = hook.data.event.turn - (hook.type != "task.finished"), 0
        with store.transaction(synced=True):
            store.visit(place, None)
            store.watch(task.task_id, place.key, told)
        gateway.follow(task.task_id)
    # This ends the task's webhooks.
    return web.Response(status=410)
