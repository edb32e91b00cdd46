"""A sample on its way through the sanitizer to the store, and the reasons why one is skipped."""

from contextlib import suppress
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.records import Choice, FirstChoice
from understudy.policies import jsonio
from understudy.policies.answers import Answer, Outcome, ToolCall
from understudy.policies.failures import Failure
from understudy.policies.jsonio import JsonObject, mapping

KEPT = "kept"
# A request and its answer together: about half a million tokens.
MAX_SAMPLE_BYTES = 2 * 2**20
# A request with its media.
MAX_BODY_BYTES = MAX_SAMPLE_BYTES + 20 * 2**20
# A sample's hashes and its entries in the indexes.
ROW_BYTES = 700
# The `logged_at` of a request whose log gave no time.
UNDATED = 0.0


class SkipReason(StrEnum):
    # Before the store.
    THROTTLED = "throttled"
    SANITIZER_BUSY = "sanitizer_busy"
    OVER_MAX_MB = "over_max_mb"
    QUEUE_FULL = "queue_full"
    SANITIZER_FAILED = "sanitizer_failed"
    TOO_LARGE = "too_large"
    MEDIA = "media"
    MEDIA_OUTPUT = "media_output"
    SERVER_TOOLS = "server_tools"
    CUT_IN_LOG = "cut_in_log"
    ROUTE_REMOVED = "route_removed"
    # In one trial, before any replay.
    REPEAT = "repeat"
    SAME_CONVERSATION = "same_conversation"
    USER_LIMIT = "user_limit"
    OLDER_THAN_TRIAL = "older_than_trial"
    USED_FOR_TUNING = "used_for_tuning"
    ERASED = "erased"
    CANNOT_SERVE = "cannot_serve"
    UNKNOWN_PRICE = "unknown_price"
    OVER_CAP = "over_cap"
    # After replays that say nothing about the candidate.
    SIGNED_REASONING = "signed_reasoning"
    BAD_REQUEST = "bad_request"
    OUTAGE = "outage"
    NO_CREDIT = "no_credit"
    INTERNAL_ERROR = "internal_error"


class Exchange(Struct, frozen=True):
    """A sanitized request, with what its caller got."""

    format: str
    request: JsonObject
    # None if the caller left first.
    answer: Answer | None
    served_by: str | None = None
    served_by_fingerprint: str | None = None
    pinned_model: str | None = None
    lost_signed_reasoning: bool = False
    headers: dict[str, str] = {}
    first_choice: FirstChoice | None = None
    # The fingerprint of the variant that was asked first, and its own outcome.
    assigned: tuple[str, Outcome] | None = None
    # The kind of value that each stands for.
    stand_ins: dict[str, str] = {}

    @property
    def streamed(self) -> bool:
        return self.request.get("stream") is True


decode_exchange = msgspec.json.Decoder(Exchange).decode


class CleanSample(Struct, frozen=True, tag=True):
    """`user` and the digests are stored only as keyed hashes."""

    request_id: str
    route: str
    at: float
    # None where a log has no answer.
    outcome: Outcome | None
    user: str | None
    request_digest: str
    session_digest: str | None
    # Of the conversation as it stood at each earlier request, and last as it stands now.
    turn_digests: list[str]
    # An `Exchange` as JSON, so that the process that stores it need not parse it.
    exchange: bytes
    signature: bytes = b""
    first_choice_outcome: Outcome | None = None
    choice: Choice = Choice()
    # Set for one that was imported, whose `at` is the time of the import.
    logged_at: float | None = None


class Skipped(Struct, frozen=True, tag=True):
    route: str
    reason: SkipReason
    requests: int = 1
    choice: Choice = Choice()


def answer_texts(answer: Answer) -> JsonObject:
    """Shaped as a chat message, in which the sanitizer knows a tool's name from a person's."""
    return {
        "role": "assistant",
        "content": answer.text,
        "refusal": answer.refusal,
        "tool_calls": [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in answer.tool_calls
        ],
        "error": _explanation(answer.failure) if answer.failure else "",
    }


def with_texts(answer: Answer, texts: JsonObject) -> Answer:
    return replace(
        answer,
        text=texts["content"],
        refusal=texts["refusal"],
        tool_calls=tuple(ToolCall(call["id"], **call["function"]) for call in texts["tool_calls"]),
        # The upstream's error object names the account and can quote the prompt.
        failure=answer.failure
        and replace(answer.failure, message=texts["error"], detail=None, beside={}),
    )


def _explanation(failure: Failure) -> str:
    """OpenRouter says only "Provider returned error", and keeps the reason in the raw body."""
    raw = mapping(mapping(failure.detail).get("metadata")).get("raw")
    if isinstance(raw, str):
        with suppress(ValueError):
            raw = jsonio.decode(raw.encode())
    if isinstance(raw, dict):
        raw = mapping(raw.get("error")).get("message") or raw.get("message")
    return f"{failure.message}: {raw}" if isinstance(raw, str) else failure.message
