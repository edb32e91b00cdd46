"""What is usual for a variant, and whether it works now. A guard compares a new variant with
this, since at 100% the old primary has no requests of its own left to compare with."""

from typing import TypeVar

from msgspec import Struct, field

from understudy.evaluation.statistics.spike import SpikeDetector
from understudy.evaluation.traffic.observation import Observation, VariantResult

T = TypeVar("T")

# The signals have the names of the gate's checks, so that `--accept` waives both.
EMPTY, FAILURE, LATENCY = "empty", "failure", "latency"

# Counts are halved here, so that they describe the recent past.
_RATE_MEMORY = 2000
_TIMINGS = 300
# It is failing if most of these went wrong.
_LATEST = 5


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

    @property
    def is_down(self) -> bool:
        return _mostly(self.latest_failed)

    @property
    def is_failing(self) -> bool:
        return self.is_down or (self.spike.firing and _mostly(self.latest_empty))

    def timings(self, streamed: bool) -> list[Wait]:
        return self.stream_timings if streamed else self.plain_timings

    def is_repeat(self, observation: Observation) -> bool:
        """Whether its last answer to this request, or to this person, was empty."""
        spike = self.spike
        return observation.body in spike.empty_requests or observation.person in spike.empty_users

    def note_attempt(self, result: VariantResult, at: float) -> None:
        self.last_at = at
        if result.failed is not None:
            _keep_last(self.latest_failed, result.failed, _LATEST)
        if result.empty is not None:
            _keep_last(self.latest_empty, result.empty, _LATEST)

    def note_request(self, observation: Observation, normal_empty_rate: float | None) -> None:
        """A request assigned to it. A fault under way is kept out of what is usual."""
        own = observation.own
        self.note_attempt(own, observation.at)
        if own.empty is not None:
            self.spike.observe(
                own.empty, observation.at, normal_empty_rate, observation.body, observation.person
            )
            if not self.spike.firing:
                self.count(EMPTY, own.empty)
        if own.failed is not None and not self.is_down:
            self.count(FAILURE, own.failed)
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
