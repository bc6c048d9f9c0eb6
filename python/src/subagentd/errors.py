"""What a call can raise. A task that fails is no error of the call: look at its `status`."""

import httpx
from pydantic import ValidationError

from .models import ProblemDetails


class SubagentdError(Exception):
    """The base of all errors here."""


class UnreachableError(SubagentdError):
    """No reply came, so the call may or may not have taken effect."""


class WebhookError(SubagentdError):
    """A webhook is not the daemon's, or is too old."""


class ApiError(SubagentdError):
    """The daemon has refused. `code` is stable, and the text says what to do."""

    def __init__(self, problem: ProblemDetails, retry_after: float | None = None) -> None:
        super().__init__(problem, retry_after)
        self.problem = problem
        self.status = problem.status
        self.code = problem.code
        #: The seconds that the daemon asks to wait.
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.problem.detail


class InvalidRequestError(ApiError):
    """400 or 413."""


class AuthError(ApiError):
    """401 or 403: the token is unknown, or lacks the right."""


class NotFoundError(ApiError):
    """404."""


class ConflictError(ApiError):
    """409: not in the task's present state."""


class BusyError(ApiError):
    """429, or 502 to 504: the same call may work later."""


class OverBudgetError(ApiError):
    """429: the task's budget or the token's is spent, which no pause of seconds mends."""


_BY_STATUS: dict[int, type[ApiError]] = {
    **dict.fromkeys([400, 413], InvalidRequestError),
    **dict.fromkeys([401, 403], AuthError),
    404: NotFoundError,
    409: ConflictError,
    **dict.fromkeys([429, 502, 503, 504], BusyError),
}


def refusal(reply: httpx.Response) -> ApiError:
    try:
        problem = ProblemDetails.model_validate_json(reply.content)
    except ValidationError:
        # A proxy has answered in the daemon's place.
        status, title = reply.status_code, reply.reason_phrase
        detail = f"{reply.url.netloc.decode()} answered {status} {title}"
        problem = ProblemDetails(type="", title=title, status=status, code="", detail=detail)
    pause = reply.headers.get("Retry-After", "")
    usual = _BY_STATUS.get(reply.status_code, ApiError)
    kind = OverBudgetError if problem.code == "over_budget" else usual
    return kind(problem, float(pause) if pause.isdigit() else None)
