"""Books each request to the variants that worked on it, so that a rescue hides nobody's fault and
a caller's mistake is nobody's fault."""

from collections.abc import Callable

from msgspec import Struct

from understudy.evaluation.records import AttemptRecord, RequestRecord
from understudy.policies.answers import COMPLETED, FAILED, UNANSWERED, Outcome
from understudy.policies.failures import Cause


class VariantResult(Struct, array_like=True, gc=False):
    """How one variant did on one request. None means that the request says nothing on that."""

    fingerprint: str
    # Of its first attempt, whatever a retry then did.
    failed: bool | None = None
    # This and `wait_ms` are known for completed answers only.
    empty: bool | None = None
    # Until the first output of a stream, or else the whole answer.
    wait_ms: float | None = None
    # How long it had run when another variant won.
    lost_after_ms: float | None = None
    # It was assigned and never tried, because its breaker was open.
    skipped: bool = False
    # Our own key or credit was turned down.
    locked_out: bool = False


class Observation(Struct, array_like=True, gc=False):
    """A request as the detectors see it. Variants are fingerprints, and the rest keyed hashes."""

    request_id: str
    at: float
    streamed: bool
    person: str | None
    body: str
    # Until the request was over, and so could be reported.
    latency_ms: float
    served_by: str | None
    own: VariantResult
    rescuers: list[VariantResult]


def observe(record: RequestRecord, keyed_hash: Callable[[str], str]) -> Observation:
    results: dict[str, VariantResult] = {}
    served_by = None
    for attempt in record.attempts:
        result = results.get(attempt.fingerprint)
        if result is None:
            result = results[attempt.fingerprint] = _first_try(attempt, record)
        if attempt.outcome in COMPLETED:
            result.empty = attempt.outcome in UNANSWERED
            first_output_ms = attempt.first_output_ms
            result.wait_ms = attempt.latency_ms if first_output_ms is None else first_output_ms
        if attempt.variant == record.served_by:
            served_by = attempt.fingerprint
    own = results.pop(record.assigned_fingerprint, None) or _untried(record)
    return Observation(
        record.id,
        record.at,
        record.streamed,
        keyed_hash(record.user) if record.user else None,
        keyed_hash(str(record.body_checksum)),
        record.latency_ms,
        served_by,
        own,
        list(results.values()),
    )


def _first_try(attempt: AttemptRecord, record: RequestRecord) -> VariantResult:
    if attempt.outcome in COMPLETED:
        return VariantResult(attempt.fingerprint, attempt.outcome in FAILED)
    if attempt.outcome is Outcome.LOST:
        return VariantResult(attempt.fingerprint, lost_after_ms=attempt.latency_ms)
    if attempt.outcome is Outcome.CANCELLED:
        return VariantResult(attempt.fingerprint)
    # If another variant could answer it, the request was not the problem.
    if attempt.cause is Cause.REQUEST and not any(a.outcome in COMPLETED for a in record.attempts):
        return VariantResult(attempt.fingerprint)
    return VariantResult(
        attempt.fingerprint, failed=True, locked_out=attempt.cause is Cause.ACCOUNT
    )


def _untried(record: RequestRecord) -> VariantResult:
    if record.outcome is Outcome.CANCELLED:
        return VariantResult(record.assigned_fingerprint)
    return VariantResult(record.assigned_fingerprint, failed=True, skipped=True)
