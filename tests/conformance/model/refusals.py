"""The HTTP errors that a script can ask for, as each maker's service words them."""

from dataclasses import dataclass, field

from conversation import Json

# When the `window` limit resets: 2100-01-01T00:00:00Z.
RESETS_AT = 4102444800

GOOGLE_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


@dataclass(frozen=True)
class Refusal:
    status: int
    kind: str
    code: str
    message: str
    headers: dict[str, str] = field(default_factory=dict)
    details: Json = field(default_factory=dict)

    def body(self, google: bool) -> Json:
        error: Json = {"type": self.kind, "code": self.code, **self.details}
        if google:
            error = {"code": self.status, "status": GOOGLE_NAMES[self.status]}
        return {"type": "error", "error": {**error, "message": self.message}}


INVALID = "invalid_request_error"
THROTTLED = (429, "rate_limit_error", "rate_limit_exceeded", "Rate limit reached")

REFUSALS = {
    "400": Refusal(400, INVALID, "invalid_request", "Bad request"),
    "401": Refusal(401, "authentication_error", "invalid_api_key", "Invalid API key"),
    "402": Refusal(402, "billing_error", "payment_required", "Payment required"),
    "403": Refusal(403, "permission_error", "forbidden", "This key may not use the model"),
    "404": Refusal(404, "not_found_error", "not_found", "Not found"),
    "429": Refusal(*THROTTLED),
    "500": Refusal(500, "api_error", "server_error", "Scripted failure"),
    "credit": Refusal(400, INVALID, "invalid_request", "Your credit balance is too low"),
    "image": Refusal(400, INVALID, "invalid_request", "The attachment is unreadable"),
    "plan": Refusal(
        403, "permission_error", "forbidden", "Your plan's usage limit for this week is used up"
    ),
    "slow": Refusal(*THROTTLED, headers={"Retry-After": "50"}),
    "window": Refusal(
        429,
        "usage_limit_reached",
        "usage_limit_reached",
        "The usage limit has been reached",
        headers={
            "x-codex-primary-used-percent": "100",
            "x-codex-primary-window-minutes": "300",
            "x-codex-primary-reset-at": str(RESETS_AT),
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
            "anthropic-ratelimit-unified-reset": str(RESETS_AT),
        },
        details={"resets_at": RESETS_AT},
    ),
}
