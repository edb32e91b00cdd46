"""Notices when a variant's empty rate leaves its normal, at any volume of traffic.

It counts requests, not minutes. Two CUSUMs run side by side: one for a steep jump, which a
handful of requests proves, and one for a mild rise. Outcomes join the learned normal only once
both have dismissed them, and after the first 2,000, or a spike, the normal can only fall. So
neither a lasting fault nor a slow creep becomes normal.
"""

import math
from enum import StrEnum

from msgspec import Struct, field

from understudy.evaluation.statistics.cusum import weigh, with_odds
from understudy.evaluation.statistics.repeats import RepeatKeys, Repeats
from understudy.evaluation.statistics.summaries import wilson_interval

_MILD_ODDS = 3.0
_STEEP_ODDS = 25.0
_FIRE_EVIDENCE = 60_000.0
_CLEAR_EVIDENCE = 10_000.0
# A burst within this many times the normal is no spike, whatever its tail looks like.
_LEAST_RISE = 1.3
# Recovery is judged against the spike's own odds, but a fall from total to bad is not one.
_MOST_RECOVERY_ODDS = 10.0
# Past this volume the evidence asked for grows with it. Otherwise a false alert in 100,000
# requests, two a year for a small app, would be one a minute for a large one.
_QUIET_REQUESTS_PER_DAY = 5_000
_DAY_S = 86_400

_LEARN_REQUESTS = 2_000
_LEAST_LEARNED = 200
# So that a variant that is broken from its first request still alerts.
_MOST_LEARNED_RATE = 0.5
# Against a normal of 0, a few stray empties years apart would add up to an alert.
_LEAST_RATE = 0.005
_RECENT_S = 10
# The very last to arrive may be in a burst's tail too, and they look as if they came in their turn.
_IN_TURN = 3
_ANYONE = RepeatKeys()


class SpikeChange(StrEnum):
    FIRED = "fired"
    CLEARED = "cleared"


class Empties(Struct):
    empty: int = 0
    of: int = 0


class RecentOutcomes(Struct, array_like=True):
    """Keeps the tail of a burst from looking like a fault.

    Outcomes are taken in the order of arrival, except those that finish too late for their turn.
    These are mostly the slow and the rescued. In steady traffic they are spread among the rest, but
    after a burst they come in a run, and a CUSUM has forgotten the good outcomes among them.
    """

    # Counts that fade as later requests arrive, and so not while a burst's tail comes in.
    bad: float = 0
    of: float = 0
    latest_at: float = 0
    # How many have come in their turn since one came late.
    in_turn: int = _IN_TURN

    def observe(self, bad: bool, at: float) -> None:
        fade = math.exp(min(self.latest_at - at, 0) / _RECENT_S)
        self.bad, self.of = self.bad * fade + bad, self.of * fade + 1
        self.in_turn = 0 if at < self.latest_at else self.in_turn + 1
        self.latest_at = max(self.latest_at, at)

    def end_a_normal_burst(self, rate: float) -> bool:
        """Whether the last outcomes came late, from a stretch that was no worse than `rate`."""
        return self.in_turn < _IN_TURN and self.bad <= rate * self.of


class SpikeDetector(Struct):
    """One variant's state. Store it with `msgspec.json` between batches."""

    version: int = 1
    firing: bool = False
    learning: bool = True
    # An upper confidence bound on `learned`: the normal, unless one is configured.
    learned_rate: float = _MOST_LEARNED_RATE
    learned: Empties = field(default_factory=Empties)
    # The outcomes under suspicion; while firing, those of the spike.
    suspect: Empties = field(default_factory=Empties)
    # When the earliest of them arrived, which need not be the first to have been reported.
    suspect_since: float = 0.0
    # Ordinary outcomes since learning ended, which may show that `learned` was itself a fault.
    later: Empties = field(default_factory=Empties)
    mild: float = 1.0
    steep: float = 1.0
    recovery: float = 1.0
    requests_per_day: float = 0.0
    last_at: float = 0.0
    recent: RecentOutcomes = field(default_factory=RecentOutcomes, name="stragglers")
    empty_requests: dict[str, int | None] = {}
    empty_users: dict[str, list[bool] | None] = {}
    latest_users: list[tuple[str | None, bool]] = []

    @property
    def repeats(self) -> Repeats:
        return Repeats(self.empty_requests, self.empty_users, self.latest_users)

    @property
    def caution(self) -> float:
        """How many times the usual evidence this volume of traffic calls for."""
        return max(1.0, self.requests_per_day / _QUIET_REQUESTS_PER_DAY)

    def observe(
        self,
        empty: bool,
        at: float,
        normal_rate: float | None = None,
        keys: RepeatKeys = _ANYONE,
    ) -> SpikeChange | None:
        """Take one completed answer, given at Unix time `at`, and say if the alert changed.

        `normal_rate` is the configured normal, as a fraction.
        """
        if at > self.last_at:
            self.requests_per_day *= math.exp((self.last_at - at) / _DAY_S)
            self.last_at = at
        self.requests_per_day += 1
        # A repeat cannot raise an alert, but it does show that the fault is not over.
        if self.repeats.observe(empty, keys) and not self.firing:
            return None
        self.suspect_since = min(self.suspect_since, at) if self.suspect.of else at
        self.suspect.empty += empty
        self.suspect.of += 1
        self.recent.observe(empty, at)
        rate = max(self.learned_rate if normal_rate is None else normal_rate, _LEAST_RATE)
        return self._seek_recovery(empty, rate) if self.firing else self._seek_spike(empty, rate)

    def _seek_spike(self, empty: bool, rate: float) -> SpikeChange | None:
        self.mild = weigh(self.mild, empty, rate, _MILD_ODDS)
        self.steep = weigh(self.steep, empty, rate, _STEEP_ODDS)
        is_proven = empty and self._suffices(max(self.mild, self.steep) / _FIRE_EVIDENCE)
        if is_proven and self.recent.end_a_normal_burst(_LEAST_RISE * rate):
            self.mild = self.steep = 1.0
        if self.mild == self.steep == 1.0:
            self._learn()
        elif is_proven:
            self.firing = True
            # A lull in this fault may clear the alert, and what follows must not be learned.
            if self.learned.of >= _LEAST_LEARNED:
                self.learning = False
            return SpikeChange.FIRED
        return None

    def _seek_recovery(self, empty: bool, rate: float) -> SpikeChange | None:
        spike_odds = (self.suspect.empty + 1) / (self.suspect.of - self.suspect.empty + 1)
        odds_ratio = spike_odds * (1 - rate) / rate
        odds_ratio = min(max(odds_ratio, _MILD_ODDS), _MOST_RECOVERY_ODDS)
        spike_rate = with_odds(rate, odds_ratio)
        self.recovery = weigh(self.recovery, empty, spike_rate, 1 / odds_ratio)
        if not self._suffices(self.recovery / _CLEAR_EVIDENCE):
            return None
        self.firing = False
        self.mild = self.steep = self.recovery = 1.0
        self.suspect = Empties()
        return SpikeChange.CLEARED

    def _suffices(self, share_of_evidence: float) -> bool:
        return share_of_evidence >= self.caution

    def _learn(self) -> None:
        tally = self.learned if self.learning else self.later
        tally.empty += self.suspect.empty
        tally.of += self.suspect.of
        self.suspect.empty = self.suspect.of = 0
        if self.learning:
            self.learned_rate = _upper_rate(tally)
            self.learning = tally.of < _LEARN_REQUESTS
        elif tally.of >= _LEARN_REQUESTS:
            # Following every lucky stretch down would end in false alerts.
            if _upper_rate(tally) * _MILD_ODDS < self.learned.empty / self.learned.of:
                self.learned, self.learned_rate = tally, _upper_rate(tally)
            self.later = Empties()


def _upper_rate(tally: Empties) -> float:
    return min(wilson_interval(tally.empty, tally.of)[1], _MOST_LEARNED_RATE)
