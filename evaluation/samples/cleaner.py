"""Turns a live request into a sample that is safe to keep. It runs in each gateway's helper
process, so it imports nothing of the store."""

import hashlib
from collections.abc import Sequence
from typing import Any

import structlog
from msgspec.structs import replace

from understudy.evaluation.records import RawSample, RequestRecord
from understudy.evaluation.samples.sample import (
    MAX_BODY_BYTES,
    MAX_SAMPLE_BYTES,
    CleanSample,
    Exchange,
    Skipped,
    SkipReason,
    answer_texts,
    with_texts,
)
from understudy.evaluation.samples.sites import sample_signature
from understudy.evaluation.sanitizer import Sanitizer
from understudy.policies import jsonio
from understudy.policies.answers import Outcome
from understudy.policies.jsonio import JsonObject, objects
from understudy.policies.wire import FORMATS
from understudy.policies.wire.base import WireFormat, text_of
from understudy.policies.wire.headers import safe_headers

log = structlog.get_logger()

_CALLER_IDENTIFIERS = (
    *("user", "metadata", "trace", "session_id", "prompt_cache_key", "safety_identifier"),
)
# A shorter id, such as 7 or "me", would be found in text that has nothing to do with it.
_SHORTEST_TELLING_ID = 5
_EARLIER_TURNS_REMEMBERED = 32
_MEDIA_KEY = "index"


def clean(
    record: RequestRecord, sanitizer: Sanitizer, *, keeps_media: bool = False
) -> CleanSample | Skipped:
    """Never raises. `record.sample` must be set."""
    assert record.sample
    try:
        cleaned = _clean(record, record.sample, sanitizer, keeps_media)
    except Exception as error:
        # Its message could quote the text.
        log.warning("sanitizer_failed", route=record.route, error=type(error).__name__)
        cleaned = Skipped(record.route, SkipReason.SANITIZER_FAILED)
    return replace(cleaned, choice=record.sample.choice)


def _clean(
    record: RequestRecord, raw: RawSample, sanitizer: Sanitizer, keeps_media: bool
) -> CleanSample | Skipped:
    said = raw.answer and answer_texts(raw.answer)
    first = raw.first_choice
    said_first = first.answer and answer_texts(first.answer) if first else None
    if not 0 < len(raw.body) <= MAX_BODY_BYTES:
        return Skipped(record.route, SkipReason.TOO_LARGE)
    wire, sent = FORMATS[record.format], jsonio.decode(raw.body)
    if wire.has_media(sent) and not keeps_media:
        return Skipped(record.route, SkipReason.MEDIA)
    if wire.asks_for_media(sent):
        return Skipped(record.route, SkipReason.MEDIA_OUTPUT)
    media = _take_media(wire, sent)
    if (
        len(jsonio.encode(sent) if media else raw.body) + len(jsonio.encode([said, said_first]))
        > MAX_SAMPLE_BYTES
    ):
        return Skipped(record.route, SkipReason.TOO_LARGE)
    if wire.runs_server_tools(sent):
        return Skipped(record.route, SkipReason.SERVER_TOOLS)

    anonymous = {key: value for key, value in sent.items() if key not in _CALLER_IDENTIFIERS}
    # A signature hides text that cannot be sanitized, and covers text that is about to change.
    body = wire.without_signed_reasoning(anonymous, lambda _origin: True)
    session = raw.session or sent.get("session_id")
    ids = (record.user, wire.user(sent), session, sent.get("safety_identifier"))
    # As one document, so that a value has the same stand-in in the request and in the answer.
    # The metadata goes along because the values that it labels may recur in the text.
    whole = {"request": body, "answer": said, "first_choice": said_first, "model": raw.pinned_model}
    stand_ins: dict[str, str] = {}
    safe = sanitizer.sanitize(
        whole | {"metadata": sent.get("metadata")},
        [*raw.redact, *_telling(ids)],
        sender=(record.route, record.user) if record.user else None,
        issued=stand_ins,
    )
    for part in wire.media(safe["request"]):
        part.update(media[part.pop(_MEDIA_KEY)])
    if first and first.answer:
        first = replace(first, answer=with_texts(first.answer, safe["first_choice"]))
    fingerprints = {attempt.variant: attempt.fingerprint for attempt in record.attempts}
    exchange = Exchange(
        record.format,
        safe["request"],
        raw.answer and with_texts(raw.answer, safe["answer"]),
        served_by=record.served_by,
        served_by_fingerprint=fingerprints.get(record.served_by or ""),
        pinned_model=safe["model"],
        lost_signed_reasoning=body != anonymous,
        headers=safe_headers(raw.headers),
        first_choice=first,
        assigned=_assigned(record, first.variant if first else record.served_by),
        stand_ins=stand_ins,
    )
    asked = {key: body[key] for key in body.keys() - {"stream", "stream_options"}}
    return CleanSample(
        record.id,
        record.route,
        record.at,
        record.outcome,
        record.user,
        request_digest=_digest([asked, media] if media else asked),
        session_digest=_digest([record.route, record.user, session]) if session else None,
        turn_digests=turn_digests(record.route, record.user, wire, body),
        exchange=jsonio.encode(exchange),
        signature=sample_signature(wire, exchange.request, exchange.answer),
        first_choice_outcome=first.outcome if first else None,
    )


def _assigned(record: RequestRecord, variant: str | None) -> tuple[str, Outcome] | None:
    own = [attempt for attempt in record.attempts if attempt.variant == variant]
    return (own[-1].fingerprint, own[-1].outcome) if own else None


def _take_media(wire: WireFormat, body: JsonObject) -> list[JsonObject]:
    """Leaves a number in each one's place, since the sanitizer could only damage it."""
    media = []
    for number, part in enumerate(wire.media(body)):
        media.append(part.copy())
        part.clear()
        part.update({_MEDIA_KEY: number} | {k: v for k, v in media[-1].items() if k == "type"})
    return media


def _telling(ids: Sequence[Any]) -> set[str]:
    return {str(each) for each in ids if each and len(str(each)) >= _SHORTEST_TELLING_ID}


def _digest(value: Any) -> str:
    return hashlib.sha256(jsonio.canonical(value)).hexdigest()


def turn_digests(route: str, user: str | None, wire: WireFormat, body: JsonObject) -> list[str]:
    """A request continues a conversation if it begins with the whole of an earlier request.

    Sharing an opening is not enough: so do all the requests of an app with few-shot examples.
    """
    system = [text_of(body.get("system")), body.get("instructions")]
    running = hashlib.sha256(jsonio.canonical([route, user, system]))
    digests, follows_caller = [], False
    for turn in wire.turns(body):
        is_callers = turn.get("role") in ("user", "tool") or "output" in turn
        if follows_caller and not is_callers:
            digests.append(running.hexdigest())
        follows_caller = is_callers
        running.update(jsonio.canonical(_substance(turn)))
    return [*digests[-_EARLIER_TURNS_REMEMBERED:], running.hexdigest()]


def _substance(turn: JsonObject) -> list[Any]:
    """Leaves out what clients change from one request to the next, such as cache markers."""
    parts = [part for part in objects(turn.get("content")) if "text" not in part]
    return [
        text_of(turn.get("content")),
        [turn.get(key) for key in ("role", "tool_calls", "arguments", "output")],
        [[part.get("input"), text_of(part.get("content"))] for part in parts],
    ]
