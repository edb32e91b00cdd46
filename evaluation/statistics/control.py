"""Proof that a new variant is worse than the incumbent, on requests of the same time.

Requests are assigned at random, so a fault that the two share falls on both alike, however it comes
and goes. Outcomes are gathered into blocks, each closed as soon as it has both sides. A block is a
bet on the two having different rates, against one rate for both. Whatever that one rate is, the bet
is at best fair (an e-value), so wealth seldom grows by luck.
"""

from msgspec import Struct, field

from understudy.evaluation.statistics.cusum import ODDS, with_odds
from understudy.evaluation.statistics.summaries import wilson_interval

_PROOF = 40.0
# So that a long stretch on equal terms does not hide a fault that begins afterwards.
_LEAST_WEALTH = 0.002
# Of a long run from one side, only the latest are of the same time as the other side's.
_MOST_IN_BLOCK = 9
# How many outcomes the incumbent's past is worth, as a first guess at its present.
_PRIOR_OUTCOMES = 4
_LEAST_RATE = 0.01
# Counts are halved here, so that they describe the recent past.
_MEMORY = 400
_LEAST_TO_BE_LEVEL = 100
_Z = 3.0


class SideCounts(Struct, array_like=True):
    bad: int = 0
    of: int = 0
    # Its outcomes in the block that is open.
    waiting: list[bool] = []

    @property
    def rate(self) -> float:
        return self.bad / self.of if self.of else 0

    @property
    def bounds(self) -> tuple[float, float]:
        return wilson_interval(self.bad, self.of, _Z)

    def chance(self, rate: float) -> float:
        bad = sum(self.waiting)
        return rate**bad * (1 - rate) ** (len(self.waiting) - bad)

    def close_block(self) -> None:
        self.bad += sum(self.waiting)
        self.of += len(self.waiting)
        self.waiting = []
        if self.of >= _MEMORY:
            self.bad, self.of = self.bad // 2, self.of // 2


class ControlTest(Struct):
    """Keep one for a whole rollout. Each new one would be a new chance to be wrong."""

    candidate: SideCounts = field(default_factory=SideCounts)
    incumbent: SideCounts = field(default_factory=SideCounts)
    # One gambler for each of `ODDS`.
    wealth: list[float] = field(default_factory=lambda: [1 / len(ODDS)] * len(ODDS))

    def rest(self) -> None:
        """Between comparisons. What was lost stays lost, and a lead is given up."""
        self.candidate, self.incumbent = SideCounts(), SideCounts()
        self.wealth = [min(wealth, 1 / len(ODDS)) for wealth in self.wealth]

    def observe(self, side: SideCounts, bad: bool, usual_rate: float, margin: float) -> None:
        """Takes one outcome of `candidate` or `incumbent`."""
        side.waiting = [*side.waiting[1 - _MOST_IN_BLOCK :], bad]
        new, old = self.candidate, self.incumbent
        if not (new.waiting and old.waiting):
            return
        old_rate = _uncertain((old.bad + _PRIOR_OUTCOMES * usual_rate) / (old.of + _PRIOR_OUTCOMES))
        new_share = len(new.waiting) / (len(new.waiting) + len(old.waiting))
        for gambler, odds_ratio in enumerate(ODDS):
            new_rate = with_odds(_uncertain(old_rate + margin), odds_ratio)
            one_rate = new_share * new_rate + (1 - new_share) * old_rate
            if_apart = new.chance(new_rate) * old.chance(old_rate)
            gain = if_apart / (new.chance(one_rate) * old.chance(one_rate))
            self.wealth[gambler] = min(max(self.wealth[gambler] * gain, _LEAST_WEALTH), _PROOF**2)
        new.close_block()
        old.close_block()

    def is_worse(self, margin: float) -> bool:
        """The wealth shows a difference, which after many requests may be a small one."""
        least = wilson_interval(self.candidate.bad, self.candidate.of)[0]
        return sum(self.wealth) >= _PROOF and least > self.incumbent.rate + margin

    def is_level(self, margin: float) -> bool:
        """The two have been compared for a while, and are within the margin."""
        is_long = min(self.candidate.of, self.incumbent.of) >= _LEAST_TO_BE_LEVEL
        return is_long and self.candidate.rate <= self.incumbent.rate + margin

    @property
    def is_better(self) -> bool:
        return self.candidate.bounds[1] < self.incumbent.bounds[0]


def _uncertain(rate: float) -> float:
    return min(max(rate, _LEAST_RATE), 1 - _LEAST_RATE)
