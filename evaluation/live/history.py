"""What is usual for a variant, and whether it works now."""

import math
from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct, field

from understudy.evaluation.live.observations import Observation, VariantResult
from understudy.evaluation.statistics.cusum import weigh
from understudy.evaluation.statistics.repeats import RepeatKeys, Repeats
from understudy.evaluation.statistics.spike import SpikeDetector

T = TypeVar("T")

# The signals have the names of the gate's checks, so that `--accept` waives both.
EMPTY, FAILURE, LATENCY = "empty", "failure", "latency"

# Counts are halved here, so that they describe the recent past.
_RATE_MEMORY = 2000
_TIMINGS = 300
# It is failing if most of these went wrong.
_LATEST = 5


_LIMIT = 0.25
_STEEP_ODDS = 9.0
_SLIGHT_ODDS = 1.3
_FIRE_EVIDENCE = 10_000.0
# For a half, as when one of two providers hangs. The other two are slow to prove that.
_HALF_ODDS, _HALF_EVIDENCE = 3.0, 1_000.0
# Clears under about a fifth, so that a route near the limit does not flap.
_RECOVERY_ODDS = 1.8
_CLEAR_EVIDENCE = 1_000.0
_LOAD_RECENT_S = 30


def feedback_signal(name: str) -> str:
    return f"feedback {name}"


class Frequency(Struct, array_like=True):
    yes: int = 0
    of: int = 0


class Wait(Struct, array_like=True, frozen=True, gc=False):
    ms: float
    # It was cut short, so the answer would have taken longer.
    lost: bool


def wait_of(result: VariantResult) -> Wait | None:
    if result.lost_after_ms is not None:
        return Wait(result.lost_after_ms, lost=True)
    return None if result.wait_ms is None else Wait(result.wait_ms, lost=False)


class History(Struct):
    last_at: float = 0
    spike: SpikeDetector = field(default_factory=SpikeDetector)
    # As first choice only: rescues are the requests that another variant found hard.
    rates: dict[str, Frequency] = field(default_factory=dict)
    plain_timings: list[Wait] = field(default_factory=list)
    stream_timings: list[Wait] = field(default_factory=list)
    # In any role.
    latest_failed: list[bool] = field(default_factory=list)
    latest_empty: list[bool] = field(default_factory=list)
    # By signal. The spike detector keeps those of empty answers.
    repeats: dict[str, Repeats] = field(default_factory=dict)

    @property
    def is_down(self) -> bool:
        return _mostly(self.latest_failed)

    @property
    def is_failing(self) -> bool:
        return self.is_down or (self.spike.firing and _mostly(self.latest_empty))

    def timings(self, streamed: bool) -> list[Wait]:
        return self.stream_timings if streamed else self.plain_timings

    def is_repeat(self, signal: str, bad: bool, keys: RepeatKeys) -> bool:
        """Takes one outcome. If that user or request has been counted as bad, it adds nothing."""
        if signal == EMPTY:
            return bad and self.spike.repeats.includes(keys)
        repeats = self.repeats.get(signal) or self.repeats.setdefault(signal, Repeats())
        return repeats.observe(bad, keys)

    def would_repeat(self, keys: RepeatKeys) -> bool:
        return any(it.includes(keys) for it in (self.spike.repeats, *self.repeats.values()))

    def has_counted(self, keys: RepeatKeys) -> bool:
        return any(it.remembers(keys) for it in (self.spike.repeats, *self.repeats.values()))

    def forget_user(self, user: str) -> None:
        for repeats in (self.spike.repeats, *self.repeats.values()):
            repeats.forget_user(user)

    def note_attempt(self, result: VariantResult, at: float) -> None:
        self.last_at = at
        if result.failed is not None:
            _keep_last(self.latest_failed, result.failed, _LATEST)
        if result.empty is not None:
            _keep_last(self.latest_empty, result.empty, _LATEST)

    def note_request(
        self,
        observation: Observation,
        faults: Mapping[str, bool],
        keys: RepeatKeys,
        normal_empty_rate: float | None,
    ) -> None:
        """A request assigned to it, and its `faults` that are no repeats. A fault under way is
        kept out of what is usual."""
        own, at = observation.own, observation.at
        self.note_attempt(own, at)
        if own.empty is not None:
            self.spike.observe(own.empty, at, normal_empty_rate, keys)
        if EMPTY in faults and not self.spike.firing:
            self.count(EMPTY, faults[EMPTY])
        if FAILURE in faults and not self.is_down:
            self.count(FAILURE, faults[FAILURE])
        if timing := wait_of(own):
            _keep_last(self.timings(observation.streamed), timing, _TIMINGS)

    def count(self, signal: str, yes: bool) -> None:
        rate = self.rates.get(signal) or self.rates.setdefault(signal, Frequency())
        rate.yes += yes
        rate.of += 1
        if rate.of >= _RATE_MEMORY:
            rate.yes, rate.of = (rate.yes + 1) // 2, rate.of // 2


def _mostly(latest: list[bool]) -> bool:
    return sum(latest) > _LATEST / 2


def _keep_last(values: list[T], value: T, most: int) -> None:
    values.append(value)
    if len(values) > most:
        del values[0]


class FallbackLoad(Struct):
    """Notices when fallbacks serve over a quarter of a route. They are not gated, so a broken
    primary would otherwise hand its users to a model with no evidence, and nobody would know."""

    # The fingerprint of the primary that they stand in for. A new one starts afresh.
    primary: str = ""
    firing: bool = False
    steep: float = 1.0
    half: float = 1.0
    slight: float = 1.0
    recovery: float = 1.0
    # Counts that fade with time. A run of ten is an outage on a quiet route, and a blink on a busy
    # one, so the share must also hold for the last half minute or so.
    recent_by_fallback: float = 0.0
    recent_served: float = 0.0
    last_at: float = 0.0

    def observe(self, by_fallback: bool, at: float) -> None:
        """Takes one request that was served."""
        fade = math.exp(min(self.last_at - at, 0) / _LOAD_RECENT_S)
        self.last_at = max(self.last_at, at)
        self.recent_by_fallback = self.recent_by_fallback * fade + by_fallback
        self.recent_served = self.recent_served * fade + 1
        if self.firing:
            self.recovery = weigh(self.recovery, not by_fallback, 1 - _LIMIT, _RECOVERY_ODDS)
            self.firing = self.recovery < _CLEAR_EVIDENCE
            return
        self.steep = min(weigh(self.steep, by_fallback, _LIMIT, _STEEP_ODDS), _FIRE_EVIDENCE)
        self.slight = min(weigh(self.slight, by_fallback, _LIMIT, _SLIGHT_ODDS), _FIRE_EVIDENCE)
        self.half = min(weigh(self.half, by_fallback, _LIMIT, _HALF_ODDS), _HALF_EVIDENCE)
        is_proven = max(self.steep, self.slight) >= _FIRE_EVIDENCE or self.half >= _HALF_EVIDENCE
        if is_proven and self.recent_by_fallback > _LIMIT * self.recent_served:
            self.firing = True
            self.steep = self.half = self.slight = self.recovery = 1.0
