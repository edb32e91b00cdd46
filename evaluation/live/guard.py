"""Guards one new variant: turns each request into a yes or no for each check, and keeps the trip.

A trip that the incumbent shares, or one while it is failing, starts that check again and only
alerts. Once the trouble is over, a variant that is still bad trips again within a few requests.
"""

import math

from msgspec import Struct, field

from understudy.evaluation.live.blame import Blame, Signal
from understudy.evaluation.live.history import (
    EMPTY,
    FAILURE,
    LATENCY,
    Frequency,
    History,
    Wait,
    feedback_signal,
    wait_of,
)
from understudy.evaluation.live.observations import Observation, VariantResult
from understudy.evaluation.live.requests import MatchedFeedback
from understudy.evaluation.statistics.cusum import GuardDetector
from understudy.evaluation.statistics.summaries import percentile, slow_limit_ms
from understudy.policies.config.route import Route
from understudy.policies.ledger.state import Guard

# With this much evidence against it, a variant waits at its step until the doubt is settled.
_DOUBT_EVIDENCE = 30.0
# A shared fault is over when both of these have passed without a trip.
_CALM_REQUESTS = 50
_CALM_S = 60
# An error is retried first, so in a partial outage only some of the failures reach the incumbent.
_FAILURES_PER_RESCUE = 15
_SKEW_S = 1
# Nearly every request has been reported this long after it arrived.
_STRAGGLING_S = 120


class Trip(Struct, frozen=True):
    """The evidence that goes on the record."""

    check: str
    bad: int
    of: int
    incumbent_bad: int
    incumbent_of: int
    margin_points: float


class Speed(Struct, frozen=True):
    """The incumbent's speed on one kind of request, fixed before the answers that it judges."""

    slow_after_ms: float = math.inf
    p95_ms: float = 0

    def is_slow(self, timing: Wait | None) -> bool | None:
        if timing is None:
            return None
        if timing.lost:
            # A hedge that starts early also beats attempts as quick as the incumbent's.
            return timing.ms > min(self.p95_ms, self.slow_after_ms) or None
        return timing.ms > self.slow_after_ms


class Guarding(Struct):
    """The state of one of the ledger's guards."""

    against: str
    since: float
    # The variant's requests since its step, or its guard, began.
    counted_from: float
    requests: int = 0
    checks: dict[str, Signal] = field(default_factory=dict)
    plain_pace: Speed = Speed()
    stream_pace: Speed = Speed()
    # What its open breaker counts as. None if it opened in an outage of every variant.
    breaker_check: str | None = FAILURE
    blamed: Trip | None = None
    # The latest trip that the incumbent shared, until things are calm again.
    excused: Trip | None = None
    excused_at: float = 0
    calm_requests: int = 0
    # No request from before the guard, or before its step, is still to come. A request that then
    # seems to be one has a clock that was set back, or that runs behind.
    is_past_start: bool = False
    is_past_step: bool = False
    # The earliest request that it has guarded, by that request's own clock.
    first_at: float = math.inf

    @property
    def may_advance(self) -> bool:
        detectors = [check.detector for check in self.checks.values()]
        in_doubt = any(max(it.slight, it.mild, it.steep) >= _DOUBT_EVIDENCE for it in detectors)
        return not (self.blamed or self.excused or in_doubt)

    def note_caught_up(self, now: float) -> None:
        """The watch has seen every request that has been reported."""
        self.is_past_start |= not -_SKEW_S <= now - self.since <= _STRAGGLING_S
        self.is_past_step |= not -_SKEW_S <= now - self.counted_from <= _STRAGGLING_S

    def covers(self, at: float) -> bool:
        return self.is_past_start or at >= self.since

    def speed(self, streamed: bool) -> Speed:
        return self.stream_pace if streamed else self.plain_pace

    def follow(self, guard: Guard, route: Route, incumbent: History) -> None:
        """Brings the checks into line with the policy, which may change during a rollout."""
        limit_ms = route.gate.slow_after_ms
        self.plain_pace = _speed(self.plain_pace, incumbent.plain_timings, limit_ms)
        self.stream_pace = _speed(self.stream_pace, incumbent.stream_timings, limit_ms)
        margins = {
            EMPTY: route.gate.empty_margin_points,
            FAILURE: route.gate.failure_margin_points,
            LATENCY: route.gate.slow_margin_points,
        } | {feedback_signal(name): it.margin_points for name, it in route.rollout.feedback.items()}
        self.checks = {
            name: self.checks.get(name) or self._new_check(name, route, incumbent)
            for name in margins
            if name not in guard.waived
        }
        for name, check in self.checks.items():
            check.detector.margin = margins[name] / 100

    def allow_for_open_requests(self) -> None:
        """If half of the good answers are still to come, the odds of a bad one look doubled."""
        for check in self.checks.values():
            rate = check.detector.tolerated_rate()
            check.detector.margin += 2 * rate / (1 + rate) - rate

    def observe_incumbent(self, observation: Observation, incumbent: History) -> None:
        in_outage = self.excused is not None or incumbent.is_down
        for name, bad in self._faults(observation.own, observation.streamed).items():
            if check := self.checks.get(name):
                check.observe_incumbent(bad, is_usual=not in_outage)

    def observe(self, observation: Observation, incumbent: History, is_repeat: bool) -> None:
        """A request assigned to the guarded variant."""
        own, self.first_at = observation.own, min(self.first_at, observation.at)
        rescue = next((it for it in observation.rescuers if it.fingerprint == self.against), None)
        theirs = self._faults(rescue, observation.streamed, is_rescue=True) if rescue else {}
        if own.locked_out and not observation.served_by:
            theirs[FAILURE] = True
        faults = self._faults(own, observation.streamed)
        if own.skipped:
            faults = {self.breaker_check: True} if self.breaker_check else {}
        if own.empty and is_repeat and theirs.get(EMPTY) is not False:
            # Someone who asks again what no variant can answer adds no evidence.
            return
        for name, bad in faults.items():
            self._weigh(name, bad, theirs.get(name), incumbent, observation.at)
        if not own.skipped:
            self._note_breaker(own, theirs, incumbent)
        if faults:
            self._count(observation.at)

    def observe_feedback(
        self, feedback: MatchedFeedback, is_complaint: bool, incumbent: History
    ) -> None:
        """Feedback on an answer of the guarded variant, or of the incumbent."""
        name = feedback_signal(feedback.name)
        if feedback.served_by != self.against:
            self._weigh(name, is_complaint, None, incumbent, feedback.at)
        elif name in self.checks:
            self.checks[name].observe_incumbent(is_complaint, is_usual=True)

    def _faults(
        self, result: VariantResult, streamed: bool, is_rescue: bool = False
    ) -> dict[str, bool]:
        timing = wait_of(result)
        speed = self.speed(streamed)
        slow = speed.is_slow(timing)
        if timing and timing.lost and is_rescue:
            # A hedge that loses started late, so only its time can show that it was slow.
            slow = timing.ms > speed.slow_after_ms or None
        faults = ((EMPTY, result.empty), (FAILURE, result.failed), (LATENCY, slow))
        return {name: bad for name, bad in faults if bad is not None}

    def _weigh(
        self, name: str, bad: bool, rescue_bad: bool | None, incumbent: History, at: float
    ) -> None:
        check = self.checks.get(name)
        if self.blamed or check is None:
            return
        blame = check.observe(bad, rescue_bad, at, in_outage=self.excused is not None)
        if blame is Blame.WITHIN_MARGIN:
            check.restart()
        elif blame and (blame is Blame.SHARED or incumbent.is_failing):
            self.excused, self.excused_at, self.calm_requests = _trip(name, check), at, 0
            check.restart()
        elif blame is Blame.UNCLEAR:
            self.calm_requests = 0
        # A request that nobody could answer may be the first of an outage.
        elif blame is Blame.ITS_OWN and bad and not (name == FAILURE and rescue_bad):
            self.blamed = _trip(name, check)

    def _note_breaker(
        self, own: VariantResult, theirs: dict[str, bool], incumbent: History
    ) -> None:
        """A breaker stays open after an outage has ended, for longer on some workers."""
        if own.lost_after_ms is not None:
            self.breaker_check = None if theirs.get(LATENCY) else LATENCY
        elif own.failed:
            is_outage = theirs.get(FAILURE) or incumbent.is_down or self.excused
            self.breaker_check = None if is_outage else FAILURE

    def _count(self, at: float) -> None:
        if self.excused is None:
            self.requests += self.is_past_step or at >= self.counted_from
            return
        self.calm_requests += 1
        if self.calm_requests >= _CALM_REQUESTS and at >= self.excused_at + _CALM_S:
            self.excused = None

    def _new_check(self, name: str, route: Route, incumbent: History) -> Signal:
        usual = incumbent.rates.get(name, Frequency())
        if name == LATENCY:
            slow = [
                self.speed(streamed).is_slow(timing)
                for streamed in (False, True)
                for timing in incumbent.timings(streamed)
            ]
            usual = Frequency(slow.count(True), len(slow) - slow.count(None))
        detector = GuardDetector(margin=0, incumbent_bad=usual.yes, incumbent_of=usual.of)
        for feedback_name, settings in route.rollout.feedback.items():
            if name == feedback_signal(feedback_name):
                # Most of the people who bother to reply may well complain.
                detector.assumed_rate = 1
                detector.incumbent_bad = usual.yes if settings.bad else usual.of - usual.yes
        check = Signal(detector, _FAILURES_PER_RESCUE) if name == FAILURE else Signal(detector)
        check.note_usual()
        return check


def _trip(name: str, check: Signal) -> Trip:
    usual = check.detector
    margin_points = round(usual.margin * 100, 6)
    return Trip(name, check.bad, check.of, usual.incumbent_bad, usual.incumbent_of, margin_points)


def _speed(known: Speed, timings: list[Wait], slow_after_ms: float | None) -> Speed:
    if known.p95_ms:
        return Speed(slow_after_ms or known.slow_after_ms, known.p95_ms)
    completed_ms = [timing.ms for timing in timings if not timing.lost]
    learned_ms = slow_limit_ms(completed_ms)
    p95_ms = percentile(completed_ms, 95) if learned_ms else None
    return Speed(slow_after_ms or learned_ms or math.inf, p95_ms or 0)
