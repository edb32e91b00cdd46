"""Tells a new variant's fault from one that the incumbent shares.

A detector says that a variant is worse than the incumbent has been. But the provider may be down,
or the questions harder. So two stories are each fitted, as well as they can be, to the work of both
over the same stretch, and the better one is taken once it is far enough ahead:

    its own   The incumbent is bad no more often than usual. All of that may fall on the requests
              that it rescues, since those are the hard ones.
    shared    The incumbent is bad at least as often as the new variant, in either role.
"""

import math
from enum import Enum, auto

from msgspec import Struct, field

from understudy.evaluation.statistics.cusum import GuardDetector, Stragglers

_LOG_ITS_OWN = math.log(400)
_LOG_SHARED = math.log(20)
# After this many bad outcomes the likelier story is taken.
_PATIENCE = 150
# A variant that is bad nearly every time gets less patience.
_GROSS_RATE, _GROSS_PATIENCE = 0.9, 13
# No story is certain, or one outcome could refute it.
_LEAST_RATE = 0.005


class Blame(Enum):
    ITS_OWN = auto()
    SHARED = auto()
    UNCLEAR = auto()
    WITHIN_MARGIN = auto()


class _Outcomes(Struct, array_like=True):
    bad: float = 0
    of: float = 0

    @property
    def rate(self) -> float:
        return self.bad / self.of if self.of else 0

    def add(self, bad: bool) -> None:
        self.bad += bad
        self.of += 1

    def misfit(self, rate: float) -> float:
        """The log-likelihood that is lost by taking `rate` in place of their own."""
        sides = ((self.bad, rate), (self.of - self.bad, 1 - rate))
        return sum(n * math.log(n / self.of / chance) for n, chance in sides if n > 0)


class Signal(Struct):
    """One signal of one guard. The counts cover the stretch that is under suspicion."""

    detector: GuardDetector
    # The incumbent's word is waited for while it is heard once in this many bad outcomes.
    heard_every: int = 2
    # The detector's idea of the incumbent's rate follows it up in a shared fault. This does not.
    usual_rate: float = 1.0
    bad: int = 0
    of: int = 0
    incumbent_own: _Outcomes = field(default_factory=_Outcomes)
    # On the requests where the new variant was bad.
    incumbent_rescues: _Outcomes = field(default_factory=_Outcomes)
    stragglers: Stragglers = field(default_factory=Stragglers)

    def observe_incumbent(self, bad: bool, is_usual: bool) -> None:
        self.incumbent_own.add(bad)
        if is_usual:
            self.detector.observe_incumbent(bad)

    def observe(
        self, bad: bool, rescue_bad: bool | None, at: float, in_outage: bool
    ) -> Blame | None:
        """None until the detector has tripped."""
        self.stragglers.observe(bad, at)
        if not self.of and bad:
            self.incumbent_own, self.incumbent_rescues = _Outcomes(), _Outcomes()
            if not in_outage:
                self.note_usual()
        self.bad += bad
        self.of += 1
        if bad and rescue_bad is not None:
            self.incumbent_rescues.add(rescue_bad)
        if self.detector.observe_candidate(bad):
            return self._blame(in_outage)
        if not self.detector.suspect_of:
            self.bad = self.of = 0
        return None

    def note_usual(self) -> None:
        rate = self.detector.tolerated_rate() - self.detector.margin
        self.usual_rate = max(min(self.usual_rate, rate), _LEAST_RATE)

    def restart(self) -> None:
        old = self.detector
        self.bad = self.of = 0
        self.detector = GuardDetector(
            margin=old.margin,
            assumed_rate=old.assumed_rate,
            incumbent_bad=old.incumbent_bad,
            incumbent_of=old.incumbent_of,
            incumbent_recent_rate=old.incumbent_recent_rate,
        )

    def _blame(self, in_outage: bool) -> Blame:
        tolerated = self.detector.tolerated_rate()
        if self.bad <= tolerated * self.of or self.stragglers.explain(tolerated):
            return Blame.WITHIN_MARGIN
        log_odds = self._misfit_if_shared() - self._misfit_if_its_own()
        # A long outage trips the detector again and again, and each time is a chance to be wrong.
        caution = 2 if in_outage else 1
        heard = self.incumbent_own.of + self.incumbent_rescues.of
        if self.bad >= caution * self.heard_every * (heard + 1):
            return Blame.ITS_OWN if log_odds >= 0 else Blame.SHARED
        is_gross = self.bad >= max(_GROSS_PATIENCE, _GROSS_RATE * self.of) and not in_outage
        if log_odds >= (0 if is_gross else caution * _LOG_ITS_OWN):
            return Blame.ITS_OWN
        if log_odds > -_LOG_SHARED and self.bad < _PATIENCE:
            return Blame.UNCLEAR
        return Blame.ITS_OWN if log_odds >= 0 and not in_outage else Blame.SHARED

    def _misfit_if_its_own(self) -> float:
        rescues = self.incumbent_rescues
        # Out of all the requests that the rescues stand for, as if it were good on the others.
        at_least = _Outcomes(rescues.bad, rescues.of * self.of / self.bad)
        usual = self.usual_rate
        return sum(it.misfit(usual) for it in (self.incumbent_own, at_least) if it.rate > usual)

    def _misfit_if_shared(self) -> float:
        """Where the incumbent looks the better, the best fit gives the two one rate."""
        pooled, alike = _Outcomes(self.bad, self.of), [_Outcomes(self.bad, self.of)]
        for theirs in sorted((self.incumbent_own, self.incumbent_rescues), key=lambda it: it.rate):
            if theirs.rate < pooled.rate:
                pooled = _Outcomes(pooled.bad + theirs.bad, pooled.of + theirs.of)
                alike.append(theirs)
        return sum(it.misfit(pooled.rate) for it in alike)
