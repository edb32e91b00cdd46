"""Tells the metrics, the log and the store what became of a routed request."""

import zlib
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from understudy.evaluation.records import (
    AttemptRecord,
    Choice,
    FirstChoice,
    RawSample,
    RequestKind,
    RequestRecord,
)
from understudy.evaluation.samples.sites import request_kind
from understudy.gateway.proxy.arrival import Arrival
from understudy.gateway.proxy.attempt import Attempt
from understudy.gateway.proxy.bills import attempt_records, overdue_record
from understudy.gateway.proxy.caller import values_to_redact
from understudy.gateway.proxy.race import Race
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.telemetry import metrics
from understudy.policies import jsonio
from understudy.policies.answers import FAILED, Answer, Outcome
from understudy.policies.failures import Owner
from understudy.policies.jsonio import JsonObject
from understudy.policies.live_route import LONG_SILENCE_MS
from understudy.policies.wire.headers import SHAPING

log = structlog.get_logger()

# A system prompt and a question.
_OPENING_TURNS = 2
# No model reads these, and a request that is sent again may have them afresh.
_LABELS = frozenset({"trace", "metadata", "session_id", "prompt_cache_key"})


class Reporter:
    """For one request. Times are on the race's clock."""

    def __init__(
        self, serving: WorkerState, arrival: Arrival, race: Race, now: Callable[[], float]
    ) -> None:
        self._serving = serving
        self._arrival = arrival
        self._race = race
        self._now = now
        self._began = now()
        self._answered_after_ms: float | None = None
        self._was_overdue = False
        self._unanswered = serving.unanswered[arrival.route.name]
        self._unanswered[race] = None
        self._open = serving.open_requests[arrival.route.name]
        self._open.add(self, arrival.assigned.fingerprint, arrival.at)

    def note_answer(self) -> None:
        self._unanswered.clear()
        self._answered_after_ms = self.elapsed_ms()

    def elapsed_ms(self) -> float:
        return (self._now() - self._began) * 1000

    def is_at_work(self) -> bool:
        return any(it.is_working and it.silent_ms < LONG_SILENCE_MS for it in self._race.attempts)

    def report_if_overdue(self) -> bool:
        if not self._race.is_overdue:
            return False
        arrival, attempts, kind = self._arrival, self._race.attempts, self._kind()
        limit_ms = arrival.route.waits.overdue_after_ms(kind.site, arrival.streamed, self._began)
        # A rescue that began late has its own time to answer.
        if min((it.silent_ms for it in attempts if not it.outcome), default=0) <= limit_ms:
            return False
        record = self._record(Outcome.TIMEOUT, None, [overdue_record(attempts[0])], kind)
        record.is_open = self._was_overdue = True
        self._serving.reports.add(record)
        return True

    def note_end(self) -> None:
        self._unanswered.pop(self._race, None)
        self._open.remove(self, self._arrival.assigned.fingerprint)

    def report(self, result: Attempt | None, served_by: str | None, silent_ms: float) -> None:
        """Once every attempt has ended."""
        serving, arrival, race = self._serving, self._arrival, self._race
        route, caller, streamed = arrival.route, arrival.caller, arrival.streamed
        outcome = (result and result.outcome) or Outcome.CANCELLED
        kind, now = self._kind(), self._now()
        if self._answered_after_ms is not None:
            route.waits.note_answer(self._answered_after_ms, kind.site, streamed, now)
        attempts = attempt_records(route, race.attempts, arrival.raw)
        cost_usd = sum([attempt.cost_usd for attempt in attempts])
        record = self._record(outcome, served_by, attempts, kind)
        if outcome is Outcome.CANCELLED:
            record.gave_up = route.waits.note_leaving(silent_ms, kind.site, streamed, now)
            if not caller.status:
                serving.timeouts.note_leaving(route.name, caller, record.latency_ms)
        if arrival.choice:
            record.sample = self._sample(result, race.attempts, arrival.choice)
        metrics.count_request(record)
        body = arrival.request.body
        if site := serving.site_record(route.name, arrival.asked_model, caller.wire, body):
            site.cost_usd = cost_usd
            serving.reports.add(site)
        if result and outcome in FAILED:
            owner = result.failure.owner if result.failure else Owner.MODEL
            metrics.failures.of(route.name, owner).inc()
        elif record.gave_up:
            metrics.failures.of(route.name, Owner.PROVIDER).inc()
        if race.hedge_was_put_off:
            metrics.hedges.of(route.name, "put_off").inc()
        serving.reports.add(record)
        log.info(
            "request",
            id=record.id,
            route=record.route,
            format=record.format,
            streamed=streamed,
            status=caller.status or (result and result.callers_status),
            outcome=outcome,
            gave_up=record.gave_up,
            site=kind.site,
            prompt_hash=kind.prompt,
            size=kind.size,
            assigned=record.assigned,
            served_by=served_by,
            latency_ms=round(record.latency_ms),
            cost_usd=cost_usd,
            attempts=[attempt.summary() for attempt in race.attempts],
        )

    def _kind(self) -> RequestKind:
        request = self._arrival.request
        return request_kind(request.wire, request.body, len(self._arrival.raw))

    def _record(
        self,
        outcome: Outcome,
        served_by: str | None,
        attempts: list[AttemptRecord],
        kind: RequestKind,
    ) -> RequestRecord:
        arrival = self._arrival
        return RequestRecord(
            arrival.caller.request_id,
            arrival.at,
            arrival.route.name,
            arrival.caller.wire.name,
            arrival.streamed,
            arrival.assigned.name,
            arrival.assigned.fingerprint,
            served_by,
            outcome,
            self.elapsed_ms(),
            arrival.user,
            _checksum(arrival.raw, arrival.request.body),
            attempts,
            kind=kind,
            session=arrival.session or self._unnamed_session(),
            was_overdue=self._was_overdue,
        )

    def _unnamed_session(self) -> str | None:
        """A conversation that names nobody is still one person's. A prompt's fixed examples also
        open many requests alike, but those do not grow."""
        arrival = self._arrival
        wire, body = arrival.request.wire, arrival.request.body
        if arrival.user or (turns := len(wire.turns(body))) <= _OPENING_TURNS:
            return None
        opening = next(wire.user_messages(body), "")
        key = f"opening {zlib.crc32(opening.encode(errors='replace'))}"
        return key if self._serving.openings.is_session(arrival.route.name, key, turns) else None

    def _sample(self, result: Attempt | None, attempts: list[Attempt], choice: Choice) -> RawSample:
        arrival = self._arrival
        headers, assigned, first_choice = arrival.caller.raw_headers, arrival.assigned, None
        own = [attempt for attempt in attempts if attempt.variant is assigned]
        if result and own and own[-1].outcome and result.variant is not assigned:
            first_choice = FirstChoice(assigned.name, own[-1].outcome, _kept_answer(own[-1]))
        return RawSample(
            arrival.raw,
            _kept_answer(result) if result else None,
            values_to_redact([value for name, value in headers if name == b"x-understudy-redact"]),
            arrival.session,
            arrival.request.pinned_model,
            [(name.decode(), line.decode("latin-1")) for name, line in headers if name in SHAPING],
            first_choice,
            choice,
        )


def _checksum(raw: bytes, body: JsonObject) -> int:
    if _LABELS.isdisjoint(body):
        return zlib.crc32(raw)
    return zlib.crc32(jsonio.encode({key: body[key] for key in body if key not in _LABELS}))


def _kept_answer(attempt: Attempt) -> Answer | None:
    answer = attempt.answer
    if attempt.outcome in (Outcome.CANCELLED, Outcome.LOST):
        return None
    if answer.failure:
        # The upstream's error object names the account, and can hold any JSON at all.
        return replace(answer, failure=replace(answer.failure, detail=None, beside={}))
    return answer
