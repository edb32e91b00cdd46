"""Sorts upstream errors by cause, which the status alone does not give: many come inside a 200."""

import re
from enum import StrEnum
from typing import Any

from msgspec import Struct

from understudy.policies.jsonio import JsonObject


class Cause(StrEnum):
    TIMEOUT = "timeout"
    TRANSIENT = "transient"
    CONTENT_POLICY = "content_policy"
    ACCOUNT = "account"
    MODEL_GONE = "model_gone"
    REQUEST = "request"


class Failure(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    status: int
    message: str
    retry_after_ms: float | None = None
    # The upstream's own error object. It can quote the prompt, so it goes only to the caller.
    detail: JsonObject | None = None
    # What stood beside that object and tells the caller more of the error.
    beside: JsonObject = {}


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
_SAYS_TIMEOUT = re.compile(r"\btimed?[ -]?out\b", re.IGNORECASE)
_SAYS_UNKNOWN_MODEL = re.compile(r"not a valid model", re.IGNORECASE)
# A 404 also means "no endpoint fits what this caller asked for", which is no fault of the model.
_SAYS_NO_FIT = re.compile(r"policy|support|parameter|provider|matching|price", re.IGNORECASE)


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
    metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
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
    cause = _cause(status, types, metadata, message)
    return Failure(cause, status, message, detail=error, beside=beside)


def _status_inside(code: Any, types: list[str]) -> int:
    if re.fullmatch(r"[45][0-9][0-9]", str(code)):
        return int(code)
    return next((_STATUS_OF_TYPE[name] for name in types if name in _STATUS_OF_TYPE), 502)


def _cause(status: int, types: list[str], metadata: JsonObject, message: str) -> Cause:
    if status in (408, 504, 524) or "timeout" in types:
        return Cause.TIMEOUT
    if "content_policy_violation" in types or "refusal" in types or "flagged_input" in metadata:
        return Cause.CONTENT_POLICY
    if status >= 500:
        return Cause.TIMEOUT if _SAYS_TIMEOUT.search(message) else Cause.TRANSIENT
    if status == 429 or metadata.get("limit_source") == "openrouter_in_flight_budget":
        return Cause.TRANSIENT
    if status in (401, 402):
        # One that names a provider is about that provider's key, which other models do not share.
        return Cause.MODEL_GONE if metadata.get("provider_name") else Cause.ACCOUNT
    if _SAYS_UNKNOWN_MODEL.search(message) or (status == 404 and not _SAYS_NO_FIT.search(message)):
        return Cause.MODEL_GONE
    return Cause.REQUEST
