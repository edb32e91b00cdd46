"""Tells a new variant's fault from one that the incumbent shares.

A detector says that a variant is worse than the incumbent has been. But the provider may be down,
or the questions harder. So the incumbent's work over the same stretch is weighed, on its own
requests and as a rescuer: does it look as it always did, or like the new variant?
"""

import math
from enum import Enum, auto

from msgspec import Struct, field

from evaluation.statistics.guard import Guard as Detector

_LOG_EVIDENCE = math.log(50)
# After this many bad outcomes the likelier story is taken.
_PATIENCE = 60
# No story is certain, or one outcome could refute it.
_LEAST_RATE, _MOST_RATE = 0.005, 0.9
_MOST_USUAL_RATE = 0.7
# The incumbent's outcomes fade past this many, so that its recovery shows.
_MEMORY = 60


class Finding(Enum):
    ITS_OWN = auto()
    SHARED = auto()
    UNCLEAR = auto()
    # While that was unclear, the variant came back within its margin.
    PASSED = auto()


class _Outcomes(Struct, array_like=True):
    bad: float = 0
    of: float = 0

    def add(self, bad: bool) -> None:
        if self.of >= _MEMORY:
            self.bad -= self.bad / self.of
            self.of -= 1
        self.bad += bad
        self.of += 1

    def log_odds(self, rate: float, other_rate: float) -> float:
        """That `rate`, and not `other_rate`, is behind them."""
        good = self.of - self.bad
        return self.bad * math.log(rate / other_rate) + good * math.log(
            (1 - rate) / (1 - other_rate)
        )


class Check(Struct):
    """One signal of one guard. The counts cover the stretch that is under suspicion."""

    detector: Detector
    # The detector's idea of the incumbent's rate follows it up in a shared fault. This does not.
    usual_rate: float = 1.0
    bad: int = 0
    of: int = 0
    # The rest go on through an outage. The stretch before a trip overstates the variant's rate.
    own: _Outcomes = field(default_factory=_Outcomes)
    incumbent_own: _Outcomes = field(default_factory=_Outcomes)
    # On the requests where the new variant was bad.
    incumbent_rescues: _Outcomes = field(default_factory=_Outcomes)

    def observe_incumbent(self, bad: bool, is_usual: bool) -> None:
        self.incumbent_own.add(bad)
        if is_usual:
            self.detector.observe_incumbent(bad)

    def observe(self, bad: bool, rescue_bad: bool | None, in_outage: bool) -> Finding | None:
        """None until the detector has tripped. What an outage has shown is kept while it lasts."""
        if not self.of and bad and not in_outage:
            self.own, self.incumbent_own = _Outcomes(), _Outcomes()
            self.incumbent_rescues = _Outcomes()
            self.note_usual()
        self.own.add(bad)
        self.bad += bad
        self.of += 1
        if bad and rescue_bad is not None:
            self.incumbent_rescues.add(rescue_bad)
        if self.detector.observe_candidate(bad):
            return self._finding()
        if not self.detector.suspect_of:
            self.bad = self.of = 0
        return None

    def note_usual(self) -> None:
        rate = self.detector.tolerated_rate() - self.detector.margin
        self.usual_rate = max(min(self.usual_rate, rate), _LEAST_RATE)

    def restart(self) -> None:
        old = self.detector
        self.bad = self.of = 0
        self.detector = Detector(
            margin=old.margin,
            assumed_rate=old.assumed_rate,
            incumbent_bad=old.incumbent_bad,
            incumbent_of=old.incumbent_of,
            incumbent_recent_rate=old.incumbent_recent_rate,
        )

    def _finding(self) -> Finding:
        usual, tolerated = self.usual_rate, self.detector.tolerated_rate()
        if self.bad <= tolerated * self.of:
            return Finding.PASSED
        rate = max(self.own.bad / self.own.of, tolerated)
        shared = min(rate, _MOST_RATE)
        log_odds = self.incumbent_own.log_odds(min(usual, shared), shared)
        # At worst, all the requests that the incumbent finds hard are among those that it rescues.
        usual_rescue = min(usual / rate, _MOST_USUAL_RATE)
        # Where that is much like `rate`, only trouble on the very same requests can be told apart.
        shared_rescue = shared if shared > 2 * usual_rescue else _MOST_RATE
        log_odds += self.incumbent_rescues.log_odds(usual_rescue, shared_rescue)
        is_heard = self.incumbent_own.of + self.incumbent_rescues.of >= self.bad / 2
        if is_heard and self.bad < _PATIENCE and abs(log_odds) < _LOG_EVIDENCE:
            return Finding.UNCLEAR
        return Finding.ITS_OWN if log_odds >= 0 else Finding.SHARED
