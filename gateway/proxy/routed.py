"""Serves a request that has a route: assign, race, deliver, report."""

import math
import time
import zlib
from functools import partial

import anyio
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
from understudy.gateway.proxy.admission import LoadShare
from understudy.gateway.proxy.attempt import Attempt
from understudy.gateway.proxy.bills import attempt_records, overdue_record
from understudy.gateway.proxy.call import UpstreamCall
from understudy.gateway.proxy.caller import Caller, Rejection, RejectReason, values_to_redact
from understudy.gateway.proxy.jobs import Jobs
from understudy.gateway.proxy.keep_alive import keep_alive_ms, stated_timeout_ms
from understudy.gateway.proxy.race import Race
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.policies import jsonio
from understudy.policies.answers import FAILED, Answer, Outcome, Role
from understudy.policies.config.matches import ROUTE_PREFIX
from understudy.policies.config.services import FlagAssignment
from understudy.policies.entrants import RaceRequest
from understudy.policies.failures import Cause, Owner
from understudy.policies.jsonio import JsonObject
from understudy.policies.live_route import LONG_SILENCE_MS, LiveRoute
from understudy.policies.race import LAST_CALL
from understudy.policies.routing import Arm, Variant, sticky
from understudy.policies.wire.assembly import can_assemble
from understudy.policies.wire.headers import SHAPING
from understudy.policies.wire.rendering import (
    Request,
    can_serve,
    chooses_providers,
    named_models,
    render,
)

log = structlog.get_logger()

_LAST_WORD_S = 5
# A system prompt and a question.
_OPENING_TURNS = 2
_NO = ("no", "false", "0", "off")
# No model reads these, and a request that is sent again may have them afresh.
_LABELS = frozenset({"trace", "metadata", "session_id", "prompt_cache_key"})


class RoutedRequest:
    def __init__(
        self,
        serving: WorkerState,
        route: LiveRoute,
        caller: Caller,
        share: LoadShare,
        raw: bytes,
        body: JsonObject,
    ) -> None:
        self._serving = serving
        self._route = route
        self._caller = caller
        self._share = share
        # A reload in mid-request must not take an upstream from under it.
        self._upstreams = serving.policy.upstreams
        self._raw = raw
        self._served_by: str | None = None
        self._answered_after_ms: float | None = None
        self._was_overdue = False
        # The fingerprints of the variants that were sent with a choice of providers.
        self._pinned: set[str] = set()
        self._arrived_at = time.time()
        self._streamed = body.get("stream") is True
        self._is_assembled = (
            route.settings.stream_upstream
            and not self._streamed
            and can_assemble(caller.wire, body)
        )
        self._user = caller.header(b"x-understudy-user") or caller.wire.user(body)
        self._session = str(body.get("session_id") or "") or caller.header(b"x-session-id")
        asked = asked_model(body)
        names_the_route = asked.removeprefix(ROUTE_PREFIX) in ("", route.name)
        pinned_model = route.written_primary.model if names_the_route else asked
        self._chain = self._choose_chain(Request(caller.wire, body, pinned_model))
        self._assigned = self._chain[0]
        self._request = Request(caller.wire, body, pinned_model, self._assigned.lab)
        # Decided before the outcome is known, so that failures are sampled as often as successes.
        self._choice: Choice | None = None
        is_sampled = route.random.random() * 100 < route.settings.sample_percent
        if is_sampled and not self._says_no(b"x-understudy-sample"):
            with contained("samples"):
                self._choice = serving.sampler.choose(route.name, caller.wire, body, time.time())

    async def serve(self) -> None:
        caller, jobs = self._caller, Jobs()
        caller.reply_headers.append((b"x-understudy-assigned", self._assigned.name.encode()))
        every_ms = keep_alive_ms(caller, self._route.settings.keep_alive_ms)
        timeout_ms, body = math.inf if every_ms else stated_timeout_ms(caller), self._request.body
        is_resent = caller.headers.get(b"x-stainless-retry-count", b"0") != b"0"
        race = Race(
            self._route,
            self._chain,
            self._prepare,
            partial(self._serving.losers.adopt, size_bytes=len(self._raw)),
            jobs,
            request=RaceRequest.of(
                body,
                len(self._raw),
                timeout_ms,
                is_resent=is_resent,
                is_assembled=self._is_assembled,
            ),
            max_held_bytes=self._serving.upstreams.max_reply_bytes,
        )
        started = jobs.now()
        result: Attempt | None = None
        unanswered = self._serving.unanswered[self._route.name]
        unanswered[race] = None
        self._running: tuple[Race, Jobs, float] | None = race, jobs, started
        still_open = self._serving.open_requests[self._route.name]
        still_open.add(self, self._assigned.fingerprint, self._arrived_at)
        try:
            async with jobs:
                caller.cancel_on_leaving(jobs)
                self._keep_alive(jobs, race, every_ms, timeout_ms)
                result = await race.run()
                if not result.failure:
                    unanswered.clear()
                    self._answered_after_ms = (jobs.now() - started) * 1000
                await self._begin_reply(result)
        finally:
            unanswered.pop(race, None)
            still_open.remove(self, self._assigned.fingerprint)
            # The race refers back to this, and a cycle would keep both bodies alive.
            self._running = None
            silent_ms = result.silent_ms if result else (jobs.now() - started) * 1000
            for attempt in race.attempts:
                await attempt.end(Outcome.CANCELLED)
            self._report(race, result, started, jobs.now(), silent_ms)
        # Last, so that a caller who has the whole reply finds it in the metrics and the log.
        if result and not jobs.was_cancelled:
            await self._end_reply(result)

    def is_at_work(self) -> bool:
        attempts = self._running[0].attempts if self._running else []
        return any(it.is_working and it.silent_ms < LONG_SILENCE_MS for it in attempts)

    def report_if_overdue(self) -> bool:
        if not (self._running and self._running[0].is_overdue):
            return False
        race, jobs, started = self._running
        kind, first = self._kind(), race.attempts[0]
        limit_ms = self._route.waits.overdue_after_ms(kind.site, self._streamed, started)
        # A rescue that began late has its own time to answer.
        if min((it.silent_ms for it in race.attempts if not it.outcome), default=0) <= limit_ms:
            return False
        attempts = [overdue_record(first, first.variant.fingerprint in self._pinned)]
        record = self._record(Outcome.TIMEOUT, (jobs.now() - started) * 1000, attempts, kind)
        record.is_open = self._was_overdue = True
        self._serving.reports.add(record)
        return True

    def _assign(self, body: JsonObject) -> Variant:
        route, assign = self._route, self._route.settings.assign
        key = None if assign == "request" else self._user
        if key is None:
            key = self._conversation_key(body)
        is_sticky = route.stays_together(key or self._caller.request_id) and key is not None
        drawn_by = key if key and is_sticky else self._caller.request_id
        if isinstance(assign, FlagAssignment):
            flagged = self._serving.flags.variant_name(assign, key or self._caller.request_id)
            for arm in route.lineup.arms:
                if arm.variant.name == flagged and arm.is_compared:
                    halves = [Arm(arm.variant, 50), Arm(route.lineup.primary, 50)]
                    return sticky(route.name, drawn_by, halves)
                if arm.variant.name == flagged:
                    return arm.variant
        if not (is_sticky and route.lineup.arms):
            return route.assigner.assign()
        return sticky(route.name, drawn_by, route.assigner.shares)

    def _conversation_key(self, body: JsonObject) -> str | None:
        """What keeps a session, with its prompt cache, or a tool loop on one model."""
        wire, cache_key = self._caller.wire, str(body.get("prompt_cache_key") or "")
        if self._session:
            return self._session
        if cache_key and self._route.lineup.arms:
            turns = len(wire.turns(body))
            if self._serving.cache_keys.is_session(self._route.name, cache_key, turns):
                return cache_key
        return wire.tool_loop_key(body)

    def _choose_chain(self, request: Request) -> list[Variant]:
        chain = self._route.lineup.chain(self._assign(request.body))
        chain += self._serving.callers_fallbacks(request.body, chain)
        chain = [each for each in chain if can_serve(request, self._upstreams[each.upstream], each)]
        if not chain:
            raise Rejection(
                RejectReason.BAD_REQUEST,
                f"No variant of route {self._route.name} has an upstream that speaks "
                f"{self._caller.wire.path} and honours the request's provider limits and plugins.",
            )
        return chain[:1] if self._says_no(b"x-understudy-fallback") else chain

    def _prepare(self, variant: Variant, role: Role) -> tuple[UpstreamCall, JsonObject]:
        wire, upstream = self._caller.wire, self._upstreams[variant.upstream]
        body = render(self._request, variant, upstream)
        headers = self._caller.forwarded_headers()
        avoided = self._route.lineup.slugs_to_ignore(variant.model, self._arrived_at)
        if chooses_providers(body):
            self._pinned.add(variant.fingerprint)
            avoided = []
        elif role is Role.RETRY:
            # The providers that were left have just failed it.
            avoided = []
        as_stream = self._is_assembled and can_assemble(wire, body)
        call = self._serving.upstreams.prepare(upstream, wire, body, headers, avoided, as_stream)
        call.hold = self._share.hold_reply
        return call, body

    def _keep_alive(self, jobs: Jobs, race: Race, every_ms: float | None, stated_ms: float) -> None:
        caller, streamed = self._caller, self._streamed
        if every_ms:
            jobs.start_after(every_ms, partial(caller.keep_alive, every_ms, streamed))
            return
        timeout_ms = min(stated_ms, self._serving.timeouts.timeout_ms(self._route.name, caller))
        if timeout_ms < self._route.settings.deadline_ms:
            every_ms, is_worth_it = LAST_CALL * timeout_ms, partial(race.has_hope, timeout_ms)
            jobs.start_after(every_ms, partial(caller.keep_alive, every_ms, streamed, is_worth_it))

    def _says_no(self, header: bytes) -> bool:
        return (value := self._caller.header(header)) is not None and value.lower() in _NO

    async def _begin_reply(self, result: Attempt) -> None:
        caller = self._caller
        if result.outcome not in (Outcome.ERROR, Outcome.TIMEOUT):
            self._served_by = result.variant.name
            caller.reply_headers.append((b"x-understudy-served-by", self._served_by.encode()))
        if result.call.is_relayed and (not result.failure or result.call.own_ending):
            await caller.begin(200, result.call.headers, streamed=True)
            await result.read_to_end(caller.write)
            await result.end()

    async def _end_reply(self, result: Attempt) -> None:
        caller, headers = self._caller, result.call.headers
        if not (result.failure or result.call.is_relayed):
            await caller.answer(200, headers, result.body)
            return
        # A caller that has stopped reading would hold this open for ever.
        with anyio.move_on_after(_LAST_WORD_S):
            if ending := result.call.own_ending:
                await caller.finish(ending)
            elif failure := result.failure:
                # With no other variant to try, the app's own retries are its only other chance.
                may_retry = len(self._chain) == 1 and failure.cause is Cause.TRANSIENT
                if self._share.lacked_space:
                    metrics.rejected.of(RejectReason.OVERLOADED).inc()
                failure = replace(failure, status=_status_of(result))
                await caller.fail(failure, headers, may_retry=may_retry or self._share.lacked_space)
            else:
                await caller.finish()

    def _report(
        self, race: Race, result: Attempt | None, started: float, now: float, silent_ms: float
    ) -> None:
        route, caller = self._route, self._caller
        outcome = (result and result.outcome) or Outcome.CANCELLED
        kind = self._kind()
        latency_ms, streamed = (now - started) * 1000, self._streamed
        if self._answered_after_ms is not None:
            route.waits.note_answer(self._answered_after_ms, kind.site, streamed, now)
        has_left = outcome is Outcome.CANCELLED
        gave_up = has_left and route.waits.note_leaving(silent_ms, kind.site, streamed, now)
        attempts = attempt_records(route, race.attempts, self._raw, self._pinned)
        record = self._record(outcome, latency_ms, attempts, kind)
        record.gave_up = gave_up
        if self._choice:
            record.sample = self._sample(result, race.attempts, self._choice)
        metrics.count_request(record)
        if has_left and not caller.status:
            self._serving.timeouts.note_leaving(route.name, caller, latency_ms)
        body = self._request.body
        if site := self._serving.site_record(
            route.name, asked_model(body), self._caller.wire, body
        ):
            site.cost_usd = sum(attempt.cost_usd for attempt in record.attempts)
            self._serving.reports.add(site)
        if result and outcome in FAILED:
            owner = result.failure.owner if result.failure else Owner.MODEL
            metrics.failures.of(route.name, owner).inc()
        elif gave_up:
            metrics.failures.of(route.name, Owner.PROVIDER).inc()
        if race.hedge_was_put_off:
            metrics.hedges.of(route.name, "put_off").inc()
        self._serving.reports.add(record)
        log.info(
            "request",
            id=record.id,
            route=record.route,
            format=record.format,
            streamed=record.streamed,
            status=caller.status or (result and _status_of(result)),
            outcome=outcome,
            gave_up=gave_up,
            site=kind.site,
            prompt_hash=kind.prompt,
            size=kind.size,
            assigned=record.assigned,
            served_by=record.served_by,
            latency_ms=round(latency_ms),
            cost_usd=sum([attempt.cost_usd for attempt in record.attempts]),
            attempts=[attempt.summary() for attempt in race.attempts],
        )

    def _kind(self) -> RequestKind:
        return request_kind(self._caller.wire, self._request.body, len(self._raw))

    def _record(
        self, outcome: Outcome, latency_ms: float, attempts: list[AttemptRecord], kind: RequestKind
    ) -> RequestRecord:
        return RequestRecord(
            self._caller.request_id,
            self._arrived_at,
            self._route.name,
            self._caller.wire.name,
            self._streamed,
            self._assigned.name,
            self._assigned.fingerprint,
            self._served_by,
            outcome,
            latency_ms,
            self._user,
            self._checksum(),
            attempts,
            kind=kind,
            session=self._session or self._unnamed_session(),
            was_overdue=self._was_overdue,
        )

    def _unnamed_session(self) -> str | None:
        """A conversation that names nobody is still one person's. A prompt's fixed examples also
        open many requests alike, but those do not grow."""
        wire, body = self._caller.wire, self._request.body
        if self._user or (turns := len(wire.turns(body))) <= _OPENING_TURNS:
            return None
        opening = next(wire.user_messages(body), "")
        key = f"opening {zlib.crc32(opening.encode(errors='replace'))}"
        return key if self._serving.openings.is_session(self._route.name, key, turns) else None

    def _checksum(self) -> int:
        body = self._request.body
        if _LABELS.isdisjoint(body):
            return zlib.crc32(self._raw)
        return zlib.crc32(jsonio.encode({key: body[key] for key in body if key not in _LABELS}))

    def _sample(self, result: Attempt | None, attempts: list[Attempt], choice: Choice) -> RawSample:
        headers, first_choice = self._caller.raw_headers, None
        own = [attempt for attempt in attempts if attempt.variant is self._assigned]
        if result and own and own[-1].outcome and result.variant is not self._assigned:
            first_choice = FirstChoice(self._assigned.name, own[-1].outcome, _kept_answer(own[-1]))
        return RawSample(
            self._raw,
            _kept_answer(result) if result else None,
            values_to_redact([value for name, value in headers if name == b"x-understudy-redact"]),
            self._session,
            self._request.pinned_model,
            [(name.decode(), line.decode("latin-1")) for name, line in headers if name in SHAPING],
            first_choice,
            choice,
        )


def _kept_answer(attempt: Attempt) -> Answer | None:
    answer = attempt.answer
    if attempt.outcome in (Outcome.CANCELLED, Outcome.LOST):
        return None
    if answer.failure:
        # The upstream's error object names the account, and can hold any JSON at all.
        return replace(answer, failure=replace(answer.failure, detail=None, beside={}))
    return answer


def asked_model(body: JsonObject) -> str:
    """`model`, or else `models[0]`, without a preset."""
    return next(iter(named_models(body)), "").partition("@preset/")[0]


def _status_of(result: Attempt) -> int:
    if not result.failure:
        return 200
    # The one timeout status that no SDK sends again.
    return 408 if result.cause is Cause.TIMEOUT else result.failure.status
