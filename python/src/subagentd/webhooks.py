"""Receiving the daemon's webhooks."""

from collections.abc import Mapping
from datetime import datetime

from standardwebhooks.exceptions import WebhookVerificationError
from standardwebhooks.webhooks import Webhook

from .errors import WebhookError
from .events import AnyEvent
from .models import Reply, Task


class WebhookData(Reply):
    #: As it is at the time of sending, so read what happened from `event`.
    task: Task
    event: AnyEvent


class WebhookBody(Reply):
    type: str
    timestamp: datetime
    data: WebhookData


def verify_webhook(body: bytes, headers: Mapping[str, str], secret: str) -> WebhookBody:
    """Reads a webhook, or raises `WebhookError` unless it was signed with `secret` just now.

    `body` must be the bytes as they came. A webhook that is repeated has the same `webhook-id`.
    """
    key = secret if secret.startswith("whsec_") else secret.encode()
    try:
        fields = Webhook(key).verify(body, dict(headers))
    except (WebhookVerificationError, ValueError) as error:
        raise WebhookError(f"cannot verify the webhook: {error}") from error
    return WebhookBody.model_validate(fields)
