"""Guards one new variant: turns each request into a yes or no for each check, and finds the blame.

That it is worse than the incumbent has been proves nothing: a provider may be down, or the
questions harder. So that only begins a comparison, in which the two share the route. The variant
is blamed when it is worse than the incumbent's past, and also than its present.
"""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from understudy.evaluation.live.history import (
    EMPTY,
    FAILURE,
    LATENCY,
    Frequency,
    History,
    Wait,
    feedback_signal,
)
from understudy.evaluation.live.observations import Observation
from understudy.evaluation.statistics.control import ControlTest, SideCounts
from understudy.evaluation.statistics.cusum import GuardDetector
from understudy.evaluation.statistics.repeats import Repeats
from understudy.evaluation.statistics.summaries import percentile, slow_limit_ms
from understudy.policies.config.route import Route
from understudy.policies.ledger.state import Guard

# By the detector's evidence: it waits at its step, a comparison begins, and one ends. They come
# well before a trip, so that a real fault is proven both ways at about the same time.
_DOUBT_EVIDENCE, _COMPARE_EVIDENCE, _CALM_EVIDENCE = 30.0, 150.0, 5.0
_SKEW_S = 1
# Nearly every request has been reported this long after it arrived.
_REPORTED_WITHIN_S = 120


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


class Signal(Struct):
    """One check of one guard."""

    detector: GuardDetector
    control: ControlTest = field(default_factory=ControlTest)
    # During a comparison: when the request that began it arrived. Only later ones count in it.
    compared_after: float | None = None

    @property
    def needs_control(self) -> bool:
        """No user is kept on an incumbent that has turned out to be the worse of the two."""
        return self.compared_after is not None and not self.control.is_better

    @property
    def is_in_doubt(self) -> bool:
        if self.compared_after is None:
            return self.detector.evidence >= _DOUBT_EVIDENCE
        return self.needs_control and not self.control.is_level(self.detector.margin)

    @property
    def is_blamed(self) -> bool:
        return self.detector.tripped and self.control.is_worse(self.detector.margin)

    @property
    def is_shared(self) -> bool:
        """The incumbent, too, is proven worse than it has been."""
        return self.control.incumbent.bounds[0] > self.detector.usual_rate + self.detector.margin

    def observe_incumbent(self, bad: bool, at: float) -> None:
        if self.compared_after is None:
            self.detector.observe_incumbent(bad)
        elif self._is_fresh(at):
            # Kept from the detector, which would go on tolerating an outage after it had ended.
            self._compare(self.control.incumbent, bad)

    def observe_candidate(self, bad: bool, at: float) -> None:
        detector = self.detector
        detector.observe_candidate(bad)
        if self.compared_after is None:
            if detector.evidence >= _COMPARE_EVIDENCE:
                self.compared_after = at
        elif self._is_fresh(at):
            self._compare(self.control.candidate, bad)
            if detector.evidence < _CALM_EVIDENCE:
                self.compared_after, detector.tripped = None, False
                self.control.rest()

    def _compare(self, side: SideCounts, bad: bool) -> None:
        self.control.observe(side, bad, self.detector.usual_rate, self.detector.margin)

    def _is_fresh(self, at: float) -> bool:
        """One that seems far older has a clock that was set back, or that runs behind."""
        return not 0 <= (self.compared_after or 0) - at <= _REPORTED_WITHIN_S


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
    # The new variant's, and the incumbent's.
    slow_repeats: tuple[Repeats, Repeats] = field(default_factory=lambda: (Repeats(), Repeats()))
    blamed: Trip | None = None
    # No request from before the guard, or before its step, is still to come. A request that then
    # seems to be one has a clock that was set back, or that runs behind.
    is_past_start: bool = False
    is_past_step: bool = False
    # The earliest request that it has guarded, by that request's own clock.
    first_at: float = math.inf
    # By check: until when its requests could reach a provider that has since been avoided.
    acquitted_until: dict[str, float] = field(default_factory=dict)

    @property
    def may_advance(self) -> bool:
        return not (self.blamed or any(check.is_in_doubt for check in self.checks.values()))

    @property
    def needs_control(self) -> bool:
        return any(check.needs_control for check in self.checks.values())

    def should_share(self, is_sharing: bool, incumbent: History) -> bool:
        """No traffic is sent back to a variant that is already known to be failing."""
        return self.needs_control and (is_sharing or not incumbent.is_failing)

    def blocked_trip(self, incumbent: History) -> Trip | None:
        """A trip that rolls nothing back, since the incumbent is in trouble too."""
        if self.blamed:
            return self.blamed if incumbent.is_failing else None
        for name, check in self.checks.items():
            if (usual := check.detector).tripped and (check.is_shared or incumbent.is_failing):
                suspect = SideCounts(usual.suspect_bad, usual.suspect_of)
                return _trip(
                    name, check, suspect, SideCounts(usual.incumbent_bad, usual.incumbent_of)
                )
        return None

    def note_caught_up(self, now: float) -> None:
        """The watch has seen every request that has been reported."""
        self.is_past_start |= not -_SKEW_S <= now - self.since <= _REPORTED_WITHIN_S
        self.is_past_step |= not -_SKEW_S <= now - self.counted_from <= _REPORTED_WITHIN_S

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

    def acquit(self, name: str, now: float) -> None:
        """The fault was a provider's, which is now avoided. `follow` starts that check afresh."""
        self.checks.pop(name, None)
        self.acquitted_until[name] = now + _SKEW_S
        if self.blamed and self.blamed.check == name:
            self.blamed = None

    def allow_for_open_requests(self) -> None:
        """If half of the good answers are still to come, the odds of a bad one look doubled."""
        for check in self.checks.values():
            rate = check.detector.tolerated_rate()
            check.detector.margin += 2 * rate / (1 + rate) - rate

    def observe(self, name: str, bad: bool, at: float, *, is_incumbent: bool) -> None:
        """One outcome, on one check, of a request that was assigned to either of the two."""
        if self.blamed or (check := self.checks.get(name)) is None:
            return
        if 0 <= self.acquitted_until.get(name, -math.inf) - at <= _REPORTED_WITHIN_S:
            return
        (check.observe_incumbent if is_incumbent else check.observe_candidate)(bad, at)
        if check.is_blamed:
            self.blamed = _trip(name, check, check.control.candidate, check.control.incumbent)

    def count(self, observation: Observation, has_fault: bool, incumbent: History) -> None:
        """Towards its step or its watch, which no outage may walk it through."""
        self.first_at = min(self.first_at, observation.at)
        if not (has_fault and (self.needs_control or incumbent.is_failing)):
            self.requests += self.is_past_step or observation.at >= self.counted_from

    def take_from(self, ahead: "Guarding") -> None:
        """What a copy found in requests that are still to be counted here."""
        for name, check in self.checks.items():
            if check.compared_after is None:
                check.compared_after = ahead.checks[name].compared_after
        if not self.blamed and (trip := ahead.blamed):
            self.blamed = replace(trip, margin_points=_margin_points(self.checks[trip.check]))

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
        return Signal(detector)


def _trip(name: str, check: Signal, new: SideCounts, old: SideCounts) -> Trip:
    return Trip(name, new.bad, new.of, old.bad, old.of, _margin_points(check))


def _margin_points(check: Signal) -> float:
    return round(check.detector.margin * 100, 6)


def _speed(known: Speed, timings: list[Wait], slow_after_ms: float | None) -> Speed:
    if known.p95_ms:
        return Speed(slow_after_ms or known.slow_after_ms, known.p95_ms)
    completed_ms = [timing.ms for timing in timings if not timing.lost]
    learned_ms = slow_limit_ms(completed_ms)
    p95_ms = percentile(completed_ms, 95) if learned_ms else None
    return Speed(slow_after_ms or learned_ms or math.inf, p95_ms or 0)
