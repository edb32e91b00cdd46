"""Books each request to the variants that worked on it, and hands these observations from gateways
to evaluators: each once, and in the order of arrival.

A rescue hides nobody's fault, and a caller's mistake is nobody's fault. Empty answers and errors
finish sooner than good answers, so in the order of finishing every burst of traffic and every new
variant would begin with a run of them, and look like a fault.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.records import AttemptRecord, RequestKind, RequestRecord
from understudy.evaluation.store.tables import backlog
from understudy.policies.answers import COMPLETED, FAILED, UNANSWERED, Outcome
from understudy.policies.failures import Cause, Owner, owner_of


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
    # The model that answered for an alias.
    alias_target: str = ""
    # These are of its first attempt too. The last two are kept only if that went wrong.
    provider: str = ""
    answering_model: str = ""
    is_pinned: bool = False
    generation_id: str = ""
    finish_reason: str = ""
    # How long it had run when it timed out, or its caller gave up.
    timed_out_after_ms: float | None = None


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
    session: str | None = None
    kind: RequestKind = RequestKind()
    # Why its caller got no reply that it could use, or blank. None if it erred, or left early.
    failure: str | None = None
    # Its caller got an answer that was not empty.
    is_answered: bool = False
    # What its caller got, and the last thing that the assigned variant gave.
    outcome: Outcome | None = None
    own_outcome: Outcome | None = None
    # As in `RequestRecord`.
    is_open: bool = False
    was_overdue: bool = False


def observe(record: RequestRecord, keyed_hash: Callable[[str], str]) -> Observation:
    results: dict[str, VariantResult] = {}
    served_by = own_outcome = None
    for attempt in record.attempts:
        result = results.get(attempt.fingerprint)
        if result is None:
            result = results[attempt.fingerprint] = _first_try(attempt, record)
            result.provider, result.answering_model = attempt.provider, attempt.answering_model
            result.is_pinned = attempt.is_pinned
            if attempt.outcome is not Outcome.OK:
                result.generation_id = attempt.generation_id
                result.finish_reason = attempt.finish_reason
        if _is_its_answer(attempt):
            result.empty = attempt.outcome in UNANSWERED
            if attempt.model.startswith("~") and not attempt.answering_model.startswith("~"):
                result.alias_target = attempt.answering_model
            first_output_ms = attempt.first_output_ms
            result.wait_ms = attempt.latency_ms if first_output_ms is None else first_output_ms
        if attempt.fingerprint == record.assigned_fingerprint:
            own_outcome = attempt.outcome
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
        keyed_hash(record.session) if record.session and not record.user else None,
        record.kind,
        _failure(record),
        is_answered=record.outcome is Outcome.OK,
        outcome=record.outcome,
        own_outcome=own_outcome,
        is_open=record.is_open,
        was_overdue=record.was_overdue,
    )


def _failure(record: RequestRecord) -> str | None:
    """In words of our own, since the upstream's can quote the prompt."""
    if record.is_open:
        return "the upstream hangs"
    if record.outcome is Outcome.CANCELLED:
        return "the caller gave up waiting" if record.gave_up else None
    if record.outcome is Outcome.INVALID:
        return "the answer was cut off or malformed"
    if record.outcome not in FAILED:
        return ""
    failed = next((it for it in record.attempts if it.outcome is record.outcome), None)
    if failed is None or failed.cause is None:
        return "an error"
    if owner_of(failed.cause) is Owner.CALLER:
        return None
    meaning = _MEANINGS.get((failed.cause, failed.status)) or _MEANINGS.get((failed.cause, 0))
    return f"{failed.status}: {meaning or 'an error'}" if failed.status else meaning or "an error"


# By cause and status. 0 stands for any other status.
_MEANINGS = {
    (Cause.ACCOUNT, 401): "the key was refused",
    (Cause.ACCOUNT, 402): "no credit",
    (Cause.ACCOUNT, 0): "the key's budget is spent",
    (Cause.TRANSIENT, 429): "rate limited",
    (Cause.TRANSIENT, 0): "the upstream is down or cannot be reached",
    (Cause.TIMEOUT, 0): "timed out",
    (Cause.MODEL_GONE, 0): "the model is unknown or retired",
}


def _is_its_answer(attempt: AttemptRecord) -> bool:
    """A guardrail's block is a refusal too, but no model's."""
    is_callers = attempt.cause is not None and owner_of(attempt.cause) is Owner.CALLER
    return attempt.outcome in COMPLETED and not is_callers


def _first_try(attempt: AttemptRecord, record: RequestRecord) -> VariantResult:
    if _is_its_answer(attempt):
        return VariantResult(attempt.fingerprint, attempt.outcome in FAILED)
    if attempt.outcome is Outcome.LOST:
        return VariantResult(attempt.fingerprint, lost_after_ms=attempt.latency_ms)
    was_left = attempt.outcome is Outcome.CANCELLED and record.gave_up
    if attempt.outcome is Outcome.TIMEOUT or (was_left and attempt is record.attempts[0]):
        return VariantResult(attempt.fingerprint, True, timed_out_after_ms=attempt.latency_ms)
    if attempt.outcome is Outcome.CANCELLED or attempt.cause is None:
        return VariantResult(attempt.fingerprint)
    owner = owner_of(attempt.cause, another_answered=any(map(_is_its_answer, record.attempts)))
    if owner is Owner.CALLER:
        return VariantResult(attempt.fingerprint)
    return VariantResult(attempt.fingerprint, failed=True, locked_out=owner is Owner.ACCOUNT)


def _untried(record: RequestRecord) -> VariantResult:
    if record.outcome is Outcome.CANCELLED:
        return VariantResult(record.assigned_fingerprint)
    return VariantResult(record.assigned_fingerprint, failed=True, skipped=True)


# Per route, for when no evaluator runs.
MAX_WAITING = 500_000
_KEEP_S = 86_400
# Requests that arrived this close together share a row.
_SLOT_S = 0.25
# One take, so that an evaluator that is catching up holds no lock for long.
FULL_TAKE = 2000
_FULL_PEEK = 300

# What lies this far ahead is from a clock that has been set back since, or that runs fast.
_AHEAD_S = 120

_by = sa.bindparam("by", type_=sa.Double)
_DUE = (
    sa.select(backlog.c.id, backlog.c.size)
    .where(backlog.c.route == sa.bindparam("route"))
    .where((backlog.c.last_at <= _by) | (backlog.c.last_at > _by + _AHEAD_S))
    .order_by(backlog.c.last_at)
    .limit(sa.bindparam("rows"))
)
_decode = msgspec.msgpack.Decoder(list[Observation]).decode


def push_observations(db: sa.Connection, route: str, observations: Iterable[Observation]) -> None:
    slots: defaultdict[float, list[Observation]] = defaultdict(list)
    for observation in observations:
        slots[observation.at // _SLOT_S].append(observation)
    rows = [
        {
            "route": route,
            "last_at": max(map(attrgetter("at"), slot)),
            "size": len(slot),
            "observations": msgspec.msgpack.encode(slot),
        }
        for slot in slots.values()
    ]
    db.execute(backlog.insert(), rows)


def waiting_routes(db: sa.Connection) -> set[str]:
    return set(db.scalars(sa.select(backlog.c.route).distinct()))


def take_observations(db: sa.Connection, route: str, arrived_by: float) -> list[Observation]:
    """Removes what it returns. A cursor would miss rows that PostgreSQL commits out of order."""
    if not (ids := _oldest(db, route, arrived_by, FULL_TAKE)):
        return []
    taken = backlog.delete().where(backlog.c.id.in_(ids)).returning(backlog.c.observations)
    return _in_order(db.scalars(taken))


def peek_observations(db: sa.Connection, route: str, arrived_by: float) -> list[Observation]:
    """The next few that `take` would give."""
    ids = _oldest(db, route, arrived_by, _FULL_PEEK)
    return _in_order(db.scalars(sa.select(backlog.c.observations).where(backlog.c.id.in_(ids))))


def unlink_in_backlog(db: sa.Connection, route: str, person: str) -> None:
    rows = sa.select(backlog.c.id, backlog.c.observations).where(backlog.c.route == route)
    for row in [row for row in db.execute(rows) if person.encode() in row.observations]:
        unlinked = msgspec.msgpack.encode(
            [
                replace(each, person=None) if each.person == person else each
                for each in _decode(row.observations)
            ]
        )
        db.execute(backlog.update().where(backlog.c.id == row.id).values(observations=unlinked))


def _oldest(db: sa.Connection, route: str, arrived_by: float, enough: int) -> list[int]:
    ids, total = [], 0
    for row in db.execute(_DUE, {"route": route, "by": arrived_by, "rows": enough}).all():
        if total < enough:
            ids.append(row.id)
            total += row.size
    return ids


def _in_order(rows: Iterable[bytes]) -> list[Observation]:
    return sorted((each for row in rows for each in _decode(row)), key=attrgetter("at"))


def trim_backlog(db: sa.Connection, route: str, now: float) -> int:
    """Drops the oldest past the limits. Returns how many."""
    mine, cutoff = backlog.c.route == route, now - _KEEP_S
    if (db.scalar(sa.select(sa.func.sum(backlog.c.size)).where(mine)) or 0) > MAX_WAITING:
        newer = sa.func.sum(backlog.c.size).over(order_by=backlog.c.last_at.desc())
        ranked = sa.select(backlog.c.last_at, newer.label("newer")).where(mine).subquery()
        excess = sa.select(sa.func.max(ranked.c.last_at)).where(ranked.c.newer > MAX_WAITING)
        cutoff = max(cutoff, db.scalar(excess) or 0)
    dropped = backlog.delete().where(mine, backlog.c.last_at <= cutoff)
    return sum(db.scalars(dropped.returning(backlog.c.size)))
