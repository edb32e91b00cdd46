"""Serves a request that has a route: starts its race, and delivers the result."""

import math
from functools import partial

import anyio
from msgspec.structs import replace

from understudy.gateway.proxy.admission import LoadShare
from understudy.gateway.proxy.arrival import Arrival
from understudy.gateway.proxy.attempt import Attempt
from understudy.gateway.proxy.call import UpstreamCall
from understudy.gateway.proxy.caller import RejectReason
from understudy.gateway.proxy.jobs import Jobs
from understudy.gateway.proxy.keep_alive import keep_alive_ms, stated_timeout_ms
from understudy.gateway.proxy.race import Race
from understudy.gateway.proxy.reporting import Reporter
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.telemetry import metrics
from understudy.policies.answers import Outcome, Role
from understudy.policies.entrants import RaceRequest
from understudy.policies.failures import Cause
from understudy.policies.jsonio import JsonObject
from understudy.policies.race import LAST_CALL
from understudy.policies.routing import Variant
from understudy.policies.wire.assembly import can_assemble
from understudy.policies.wire.rendering import chooses_providers, render

_LAST_WORD_S = 5


class RoutedRequest:
    def __init__(self, serving: WorkerState, arrival: Arrival, share: LoadShare) -> None:
        self._serving = serving
        self._arrival = arrival
        self._caller = arrival.caller
        self._share = share
        self._served_by: str | None = None

    async def serve(self) -> None:
        serving, arrival, caller, jobs = self._serving, self._arrival, self._caller, Jobs()
        caller.reply_headers.append((b"x-understudy-assigned", arrival.assigned.name.encode()))
        every_ms = keep_alive_ms(caller, arrival.route.settings.keep_alive_ms)
        timeout_ms = math.inf if every_ms else stated_timeout_ms(caller)
        request = RaceRequest.of(
            arrival.request.body,
            len(arrival.raw),
            timeout_ms,
            is_resent=caller.headers.get(b"x-stainless-retry-count", b"0") != b"0",
            is_assembled=arrival.is_assembled,
        )
        race = Race(
            arrival.route,
            arrival.chain,
            self._prepare,
            partial(serving.losers.adopt, size_bytes=len(arrival.raw)),
            jobs,
            request=request,
            max_held_bytes=serving.upstreams.max_reply_bytes,
        )
        reporter = Reporter(serving, arrival, race, jobs.now)
        result: Attempt | None = None
        try:
            async with jobs:
                caller.cancel_on_leaving(jobs)
                self._keep_alive(jobs, race, every_ms, timeout_ms)
                result = await race.run()
                if not result.failure:
                    reporter.note_answer()
                await self._begin_reply(result)
        finally:
            reporter.note_end()
            silent_ms = result.silent_ms if result else reporter.elapsed_ms()
            for attempt in race.attempts:
                await attempt.end(Outcome.CANCELLED)
            reporter.report(result, self._served_by, silent_ms)
        # Last, so that a caller who has the whole reply finds it in the metrics and the log.
        if result and not jobs.was_cancelled:
            await self._end_reply(result)

    def _prepare(self, variant: Variant, role: Role) -> tuple[UpstreamCall, JsonObject]:
        arrival, wire = self._arrival, self._caller.wire
        upstream = arrival.upstreams[variant.upstream]
        body = render(arrival.request, variant, upstream)
        avoided = arrival.route.lineup.slugs_to_ignore(variant.model, arrival.at)
        # On a retry, the providers that were left have just failed it.
        if avoided and (chooses_providers(body) or role is Role.RETRY):
            avoided = []
        headers = self._caller.forwarded_headers()
        as_stream = arrival.is_assembled and can_assemble(wire, body)
        call = self._serving.upstreams.prepare(upstream, wire, body, headers, avoided, as_stream)
        call.hold = self._share.hold_reply
        return call, body

    def _keep_alive(self, jobs: Jobs, race: Race, every_ms: float | None, stated_ms: float) -> None:
        caller, streamed = self._caller, self._arrival.streamed
        if every_ms:
            jobs.start_after(every_ms, partial(caller.keep_alive, every_ms, streamed))
            return
        timeout_ms = min(
            stated_ms, self._serving.timeouts.timeout_ms(self._arrival.route.name, caller)
        )
        if timeout_ms < self._arrival.route.settings.deadline_ms:
            every_ms, is_worth_it = LAST_CALL * timeout_ms, partial(race.has_hope, timeout_ms)
            jobs.start_after(every_ms, partial(caller.keep_alive, every_ms, streamed, is_worth_it))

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
                may_retry = len(self._arrival.chain) == 1 and failure.cause is Cause.TRANSIENT
                if self._share.lacked_space:
                    metrics.rejected.of(RejectReason.OVERLOADED).inc()
                failure = replace(failure, status=result.callers_status)
                await caller.fail(failure, headers, may_retry=may_retry or self._share.lacked_space)
            else:
                await caller.finish()
