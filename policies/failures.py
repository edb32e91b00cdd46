"""Gives every upstream error a cause and an owner, which the status alone does not: many come
inside a 200, and one status can be anybody's.

The owner decides the retry, the fallback, the breaker, the guard and the alerts, so that one
caller's mistake counts against no model. Structured fields are believed before prose.
"""

import re
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies.jsonio import JsonObject, mapping


class Owner(StrEnum):
    CALLER = "caller"
    PROVIDER = "provider"
    MODEL = "model"
    ACCOUNT = "account"


class Cause(StrEnum):
    """These values are stored."""

    TIMEOUT = "timeout"
    TRANSIENT = "transient"
    # The model's, or its provider's, moderation.
    CONTENT_POLICY = "content_policy"
    ACCOUNT = "account"
    MODEL_GONE = "model_gone"
    # Rejected as it stands, which another model may not do.
    REQUEST = "request"
    # It names what cannot be had: a dead link, or providers that do not serve the model.
    UNOBTAINABLE = "unobtainable"
    # By one of the account's guardrails, whichever model is asked.
    BLOCKED = "blocked"


_OWNERS = {
    Cause.TIMEOUT: Owner.PROVIDER,
    Cause.TRANSIENT: Owner.PROVIDER,
    Cause.CONTENT_POLICY: Owner.MODEL,
    Cause.MODEL_GONE: Owner.MODEL,
    Cause.ACCOUNT: Owner.ACCOUNT,
    Cause.REQUEST: Owner.CALLER,
    Cause.UNOBTAINABLE: Owner.CALLER,
    Cause.BLOCKED: Owner.CALLER,
}


def owner_of(cause: Cause, *, another_answered: bool = False) -> Owner:
    """A request that another variant could answer was not at fault for being rejected."""
    return Owner.MODEL if cause is Cause.REQUEST and another_answered else _OWNERS[cause]


class Failure(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    status: int
    message: str
    retry_after_ms: float | None = None
    # The upstream's own error object. It can quote the prompt, so it goes only to the caller.
    detail: JsonObject | None = None
    # What stood beside that object and tells the caller more of the error.
    beside: JsonObject = {}

    @property
    def owner(self) -> Owner:
        return _OWNERS[self.cause]


_STATUS_OF_TYPE = {
    "invalid_request": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "max_tokens_exceeded": 400,
    "token_limit_exceeded": 400,
    "string_too_long": 400,
    "authentication": 401,
    "payment_required": 402,
    "billing": 402,
    "permission": 403,
    "permission_denied": 403,
    "content_policy_violation": 403,
    "refusal": 403,
    "not_found": 404,
    "payload_too_large": 413,
    "request_too_large": 413,
    "unprocessable": 422,
    "rate_limit": 429,
    "rate_limit_exceeded": 429,
    "server": 500,
    "api": 500,
    "provider_unavailable": 502,
    "provider_overloaded": 503,
    "overloaded": 503,
    "timeout": 504,
}
# The types that settle it. Others, such as `invalid_request`, cover several owners' errors.
_CAUSE_OF_TYPE = {
    name: cause
    for cause, names in {
        Cause.TIMEOUT: "timeout",
        Cause.CONTENT_POLICY: "content_policy_violation refusal content_filter",
        Cause.ACCOUNT: "insufficient_quota",
        Cause.MODEL_GONE: "model_not_found model_deprecated",
        Cause.UNOBTAINABLE: "image_not_found image_download_failed invalid_image_url",
        Cause.REQUEST: "context_length_exceeded max_tokens_exceeded token_limit_exceeded "
        "string_too_long invalid_prompt invalid_image image_too_large image_too_small "
        "unsupported_image_format payload_too_large request_too_large",
    }.items()
    for name in names.split()
}
_PINS = ("only", "order", "ignore", "quantizations", "max_price")


def _says(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_SAYS_TIMEOUT = _says(r"\btimed?[ -]?out\b")
_SAYS_BLOCKED = _says(r"\brequest blocked\b")
_SAYS_SPENT = _says(r"limit exceeded|budget|credit")
_SAYS_UNKNOWN_MODEL = _says(r"not a valid model|no endpoints found for \S+$")
_SAYS_DEAD_LINK = _says(r"(fetch|download|retriev).*\b(image|file|url)|^(image|file) .*not found")
# A 404 may be for an item or a preset of the caller's own, or for its constraints. One that names
# nothing is for the path.
_SAYS_GONE = _says(r"\b(model|endpoint|deployment|page\b|status 404)|^\W*(404 )?not found\W*$")
_SAYS_NO_FIT = _says(r"policy|support|parameter|provider|matching|price")
_SAYS_NO_PROVIDER = _says(r"\bno (\w+ ){0,2}(endpoint|provider)")
_SAYS_DATA_POLICY = _says(r"data policy|guardrail")
# An error can quote a prompt of any length.
_PROSE_CHARS = 500


def timed_out(message: str) -> Failure:
    return Failure(Cause.TIMEOUT, 408, message)


def broken(message: str) -> Failure:
    """A lost connection, or a reply that cannot be read."""
    return Failure(Cause.TRANSIENT, 502, message)


def read_failure(holder: JsonObject, http_status: int = 200) -> Failure:
    """`holder` is the body, event or choice that has the `error`."""
    error = holder.get("error")
    if not isinstance(error, dict):
        error = {"message": error} if isinstance(error, str) else {}
    metadata = mapping(error.get("metadata"))
    # The most specific name comes first. Each wire format keeps it somewhere else.
    names = (
        *(place.get("error_type") for place in (metadata, error, holder)),
        error.get("code"),
        error.get("type"),
    )
    types = [name.removesuffix("_error") for name in names if isinstance(name, str)]
    status = http_status if http_status >= 400 else _status_inside(error.get("code"), types)
    message = str(error.get("message") or f"The upstream failed with status {status}")
    beside: JsonObject = {
        key: holder[key] for key in ("error_type", "openrouter_metadata") if key in holder
    }
    cause = _stated_cause(status, types, error) or _likely_cause(status, message[:_PROSE_CHARS])
    return Failure(cause, status, message, detail=error, beside=beside)


def limits_providers(body: JsonObject) -> bool:
    provider = body.get("provider")
    return isinstance(provider, dict) and any(map(provider.get, _PINS))


def breaks_data_policy(failure: Failure) -> bool:
    return failure.status == 404 and bool(_SAYS_DATA_POLICY.search(failure.message[:_PROSE_CHARS]))


def under_pins(failure: Failure) -> Failure:
    """Having no provider is an outage or a retired model, unless the caller ruled providers out."""
    is_retryable = mapping((failure.detail or {}).get("availability")).get("retryable")
    if failure.status in (404, 503) and _SAYS_NO_PROVIDER.search(failure.message[:_PROSE_CHARS]):
        return failure if is_retryable else replace(failure, cause=Cause.UNOBTAINABLE)
    return failure


def _status_inside(code: Any, types: list[str]) -> int:
    if re.fullmatch(r"[45][0-9][0-9]", str(code)):
        return int(code)
    for name in types:
        if name in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[name]
        if _CAUSE_OF_TYPE.get(name) in (Cause.REQUEST, Cause.UNOBTAINABLE):
            return 400
    return 502


def _stated_cause(status: int, types: list[str], error: JsonObject) -> Cause | None:
    metadata, availability = mapping(error.get("metadata")), mapping(error.get("availability"))
    if status in (408, 504, 524):
        return Cause.TIMEOUT
    for name in (*types, str(availability.get("code"))):
        if name in _CAUSE_OF_TYPE:
            return _CAUSE_OF_TYPE[name]
    if "flagged_input" in metadata:
        return Cause.CONTENT_POLICY
    is_retryable = availability.get("retryable")
    if is_retryable or metadata.get("limit_source") == "openrouter_in_flight_budget":
        return Cause.TRANSIENT
    if status in (401, 402):
        # One that names a provider is about that provider's key, which other models do not share.
        return Cause.MODEL_GONE if metadata.get("provider_name") else Cause.ACCOUNT
    # No wait would mend it, so it is no outage: nothing fits what was asked for.
    if availability.get("constraint") or (is_retryable is False and status == 503):
        return Cause.REQUEST
    return None


def _likely_cause(status: int, message: str) -> Cause:
    if status >= 500:
        return Cause.TIMEOUT if _SAYS_TIMEOUT.search(message) else Cause.TRANSIENT
    if status == 429:
        return Cause.TRANSIENT
    if status == 403 and _SAYS_BLOCKED.search(message):
        return Cause.BLOCKED
    if status == 403 and _SAYS_SPENT.search(message):
        return Cause.ACCOUNT
    if _SAYS_UNKNOWN_MODEL.search(message):
        return Cause.MODEL_GONE
    if _SAYS_DEAD_LINK.search(message):
        return Cause.UNOBTAINABLE
    is_gone = status == 404 and _SAYS_GONE.search(message) and not _SAYS_NO_FIT.search(message)
    return Cause.MODEL_GONE if is_gone else Cause.REQUEST
