"""Guards one new variant: turns each request into a yes or no for each check, and finds the blame.

That it is worse than the incumbent has been proves nothing: a provider may be down, or the
questions harder. So that only begins a comparison, in which the two share the route. The variant
is blamed when it is worse than the incumbent's past, and also than its present.
"""

import math
from collections.abc import Sequence
from statistics import fmean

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
    wait_of,
)
from understudy.evaluation.live.observations import Observation
from understudy.evaluation.statistics.control import ControlTest, SideCounts
from understudy.evaluation.statistics.cusum import GuardDetector
from understudy.evaluation.statistics.repeats import RepeatKeys, Repeats
from understudy.evaluation.statistics.summaries import percentile, slow_limit_ms
from understudy.policies.config.route import Route
from understudy.policies.ledger.state import Guard

# By the detector's evidence: it waits at its step, a comparison begins, and one ends. They come
# well before a trip, so that a real fault is proven both ways at about the same time.
_DOUBT_EVIDENCE, _COMPARE_EVIDENCE, _CALM_EVIDENCE = 30.0, 150.0, 5.0
_SKEW_S = 1
# Nearly every request has been reported this long after it arrived.
_REPORTED_WITHIN_S, _LATEST_REPORT_S = 120, 900
# The incumbent's present speed is that of its latest waits.
_FEWEST_WAITS, _LATEST_WAITS = 5, 40
# While the incumbent takes this many times as long as it did, timeouts are put down to that.
_SLOW_SPELL = 1.5
# Past this rate, the requests that are still open could be all of the good ones.
_SOUND = 1 / 3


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
    p50_ms: float = 0

    def slowdown(self, present_ms: list[float]) -> float:
        """How many times as long it takes now, in the middle or in the tail."""
        past_ms = {50: self.p50_ms, 95: self.p95_ms}
        return max(
            [1, *((percentile(present_ms, at) or 0) / ms for at, ms in past_ms.items() if ms)]
        )

    def times(self, slowdown: float) -> "Speed":
        return Speed(self.slow_after_ms * slowdown, self.p95_ms * slowdown)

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

    def observe_incumbent(self, bad: bool, at: float, bad_now: bool | None) -> None:
        if self.compared_after is None:
            self.detector.observe_incumbent(bad)
        elif self._is_fresh(at):
            # Kept from the detector, which would go on tolerating an outage after it had ended.
            self._compare(self.control.incumbent, bad_now)

    def observe_candidate(self, bad: bool, at: float, bad_now: bool | None) -> None:
        detector = self.detector
        detector.observe_candidate(bad)
        if self.compared_after is None:
            if detector.evidence >= _COMPARE_EVIDENCE:
                self.compared_after = at
        elif self._is_fresh(at):
            self._compare(self.control.candidate, bad_now)
            if detector.evidence < _CALM_EVIDENCE:
                self.compared_after, detector.tripped = None, False
                self.control.rest()

    def _compare(self, side: SideCounts, bad: bool | None) -> None:
        if bad is not None:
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
    # Until when its requests could reach a provider that has since been avoided.
    acquitted_at: float = -math.inf
    faults_since_blame: int = 0
    # The incumbent's waits during a comparison, on plain requests and on streams.
    present_ms: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))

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

    def acquit(self, now: float) -> None:
        """One of its providers is now avoided, so `follow` starts every check afresh."""
        self.checks, self.acquitted_at = {}, now + _SKEW_S
        self.blamed, self.faults_since_blame = None, 0

    def allow_for_open_requests(self) -> None:
        """If half of the good answers are still to come, the odds of a bad one look doubled."""
        for check in self.checks.values():
            rate = check.detector.tolerated_rate()
            check.detector.margin += 2 * rate / (1 + rate) - rate

    def judge(
        self, request: Observation, faults: dict[str, bool], keys: RepeatKeys, incumbent: History
    ) -> None:
        """A request that was assigned to either of the two, with its `faults` but no repeats."""
        own, at, judged = request.own, request.at, dict(faults)
        is_incumbent, wait = own.fingerprint == self.against, wait_of(own)
        slow = self.speed(request.streamed).is_slow(wait)
        if slow is not None and not self.slow_repeats[is_incumbent].observe(slow, keys):
            judged[LATENCY] = slow
        at_present = judged | self._at_present_speed(request, is_incumbent)
        for name, bad in judged.items():
            self.observe(name, bad, at, at_present[name], is_incumbent=is_incumbent)
        if judged and not is_incumbent:
            self.first_at = min(self.first_at, at)
            # No outage may walk it through its step or its watch.
            if not (any(judged.values()) and (self.needs_control or incumbent.is_failing)):
                self.requests += self.is_past_step or at >= self.counted_from

    def observe(
        self, name: str, bad: bool, at: float, bad_now: bool | None, *, is_incumbent: bool
    ) -> None:
        """One outcome on one check: by the incumbent's past, and as a comparison should take it."""
        check = self.checks.get(name)
        if check is None or 0 <= self.acquitted_at - at <= _LATEST_REPORT_S:
            return
        (check.observe_incumbent if is_incumbent else check.observe_candidate)(bad, at, bad_now)
        if self.blamed and self.blamed.check == name:
            self.faults_since_blame += bad and not is_incumbent
            if check.compared_after is None:
                # It recovered while the rollback had to wait.
                self.blamed, self.faults_since_blame = None, 0
        elif check.is_blamed and not self.blamed:
            self.blamed = _trip(name, check, check.control.candidate, check.control.incumbent)

    def take_from(self, ahead: "Guarding", young: Sequence[Observation]) -> None:
        """What a copy found in requests that are still to be counted here. Those that end first
        are no fair sample, so they blame only while the incumbent is as sound as ever on them."""
        for name, check in self.checks.items():
            if check.compared_after is None:
                check.compared_after = ahead.checks[name].compared_after
        if self.blamed or not (trip := ahead.blamed) or trip.check not in (EMPTY, FAILURE):
            return
        check = self.checks[trip.check]
        results = (it for each in young for it in (each.own, *each.rescuers))
        outcomes = [
            bad
            for it in results
            if it.fingerprint == self.against
            and (bad := it.empty if trip.check == EMPTY else it.failed) is not None
        ]
        if outcomes and fmean(outcomes) <= min(check.detector.tolerated_rate(), _SOUND):
            self.blamed = replace(trip, margin_points=_margin_points(check))

    def _at_present_speed(self, request: Observation, is_incumbent: bool) -> dict[str, bool | None]:
        """A slowdown that both share takes the slower model past any fixed limit first. So in a
        comparison, limits stretch as the incumbent's waits do."""
        present_ms, own = self.present_ms[request.streamed], request.own
        if all(check.compared_after is None for check in self.checks.values()):
            present_ms.clear()
            return {}
        usual, wait = self.speed(request.streamed), wait_of(own)
        slowdown, is_known = usual.slowdown(present_ms), len(present_ms) >= _FEWEST_WAITS
        speed = usual.times(slowdown)
        found = {LATENCY: speed.is_slow(wait) if is_known else None}
        if slowdown > _SLOW_SPELL and (own.timed_out_after_ms or math.inf) < speed.slow_after_ms:
            found[FAILURE] = None
        if is_incumbent and (waited_ms := wait.ms if wait else own.timed_out_after_ms):
            present_ms.append(waited_ms)
            del present_ms[:-_LATEST_WAITS]
        return found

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
        return replace(known, slow_after_ms=slow_after_ms or known.slow_after_ms)
    completed_ms = [timing.ms for timing in timings if not timing.lost]
    learned_ms = slow_limit_ms(completed_ms)
    usual_ms = [(percentile(completed_ms, at) or 0) if learned_ms else 0 for at in (95, 50)]
    return Speed(slow_after_ms or learned_ms or math.inf, *usual_ms)
