"""The client of subagentd, the daemon that turns coding CLIs into sub-agents."""

from .client import AsyncClient, Client
from .errors import (
    ApiError,
    AuthError,
    BusyError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    OverBudgetError,
    SubagentdError,
    UnreachableError,
    WebhookError,
)
from .events import Event
from .models import Race, Task, TaskSummary
from .options import attachment
from .webhooks import verify_webhook

__all__ = [
    "ApiError",
    "AsyncClient",
    "AuthError",
    "BusyError",
    "Client",
    "ConflictError",
    "Event",
    "InvalidRequestError",
    "NotFoundError",
    "OverBudgetError",
    "Race",
    "SubagentdError",
    "Task",
    "TaskSummary",
    "UnreachableError",
    "WebhookError",
    "attachment",
    "verify_webhook",
]
