"""Change detection by CUSUM, kept as a likelihood ratio, and the guard's detector built on it.

Evidence starts at 1 and never falls below it, so a long healthy past cannot hide a fresh fault.
While the true rate is at most `rate`, it takes on average at least N outcomes to reach N.
"""

from msgspec import Struct

from understudy.evaluation.statistics.summaries import wilson_interval

_SLIGHT_ODDS = 1.6
_MILD_ODDS = 4.0
_STEEP_ODDS = 25.0
ODDS = (_SLIGHT_ODDS, _MILD_ODDS, _STEEP_ODDS)
_TRIP_EVIDENCE = 5_000.0
# A longer watch has more chances to trip by luck, so past this it asks for more evidence.
_USUAL_REQUESTS = 2_000
# A one-sided bound of about 90%: the margin gives an equal variant the rest of its room.
_Z = 1.3
_RECENT_REQUESTS = 20


def weigh(evidence: float, bad: bool, rate: float, odds_ratio: float) -> float:
    """Add one outcome to the evidence that the odds of a bad one are `odds_ratio` times normal."""
    evidence *= (odds_ratio if bad else 1.0) / (1.0 + rate * (odds_ratio - 1.0))
    return evidence if evidence > 1.0 else 1.0


def with_odds(rate: float, odds_ratio: float) -> float:
    """The rate whose odds are `odds_ratio` times those of `rate`."""
    return rate * odds_ratio / (1 + rate * (odds_ratio - 1))


class GuardDetector(Struct, kw_only=True):
    """Trips when a new variant is worse than the incumbent by more than a margin, on one signal.

    A signal is any yes or no per request: empty, failed, slow, or a piece of feedback. The new
    variant's outcomes are weighed against the most that the incumbent's rate could plausibly be,
    plus the margin, so a thin history makes it slower and not jumpier.

    Start it with the margin and the incumbent's history, if there is any:
    `GuardDetector(margin=0.05, incumbent_bad=6, incumbent_of=300)`.
    """

    version: int = 1
    margin: float
    # The most that the incumbent's rate is taken to be until it has had a bad outcome, so that a
    # broken variant trips even with no history. Give 1 where most outcomes may well be bad.
    assumed_rate: float = 0.5
    incumbent_bad: int = 0
    incumbent_of: int = 0
    incumbent_recent_rate: float = 0.0
    candidate_bad: int = 0
    candidate_of: int = 0
    # The new variant's outcomes since the evidence last stood at nothing: what tripped it.
    suspect_bad: int = 0
    suspect_of: int = 0
    slight: float = 1.0
    mild: float = 1.0
    steep: float = 1.0
    tripped: bool = False

    @property
    def evidence(self) -> float:
        return max(self.slight, self.mild, self.steep)

    @property
    def usual_rate(self) -> float:
        return self.incumbent_bad / self.incumbent_of if self.incumbent_of else 0

    def tolerated_rate(self) -> float:
        """The rate that the new variant must be shown to exceed."""
        usual = wilson_interval(self.incumbent_bad, self.incumbent_of, _Z)[1]
        if not self.incumbent_bad:
            usual = min(usual, self.assumed_rate)
        elif self.incumbent_recent_rate > usual:
            # Traffic that has turned harder for both is not the new variant's fault.
            recent_bad = self.incumbent_recent_rate * _RECENT_REQUESTS
            usual = max(usual, wilson_interval(recent_bad, _RECENT_REQUESTS, 1.0)[0])
        return min(usual + self.margin, 1.0)

    def observe_incumbent(self, bad: bool) -> None:
        """Take the outcome of a request assigned to the incumbent.

        Leave out its rescues: they are the requests that the new variant found hard.
        """
        self.incumbent_bad += bad
        self.incumbent_of += 1
        self.incumbent_recent_rate += (bad - self.incumbent_recent_rate) / _RECENT_REQUESTS

    def observe_candidate(self, bad: bool) -> bool:
        """Take one of the new variant's own outcomes, and return `tripped`, which stays set."""
        self.candidate_bad += bad
        self.candidate_of += 1
        if not (bad or self.suspect_of):
            return self.tripped
        rate = self.tolerated_rate()
        # More than enough would only take longer to drain once the fault is over.
        enough = _TRIP_EVIDENCE * max(1.0, self.candidate_of / _USUAL_REQUESTS)
        self.slight = min(weigh(self.slight, bad, rate, _SLIGHT_ODDS), enough)
        self.mild = min(weigh(self.mild, bad, rate, _MILD_ODDS), enough)
        self.steep = min(weigh(self.steep, bad, rate, _STEEP_ODDS), enough)
        evidence = self.evidence
        self.suspect_bad += bad
        self.suspect_of += 1
        if evidence == 1.0:
            self.suspect_bad = self.suspect_of = 0
        self.tripped |= evidence >= enough
        return self.tripped
