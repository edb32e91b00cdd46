"""The step that both change detectors take: a CUSUM, kept as a likelihood ratio.

Evidence starts at 1 and never falls below it, so a long healthy past cannot hide a fresh fault.
While the true rate is at most `rate`, it takes on average at least N outcomes to reach N.
"""


def weigh(evidence: float, bad: bool, rate: float, odds_ratio: float) -> float:
    """Add one outcome to the evidence that the odds of a bad one are `odds_ratio` times normal."""
    evidence *= (odds_ratio if bad else 1.0) / (1.0 + rate * (odds_ratio - 1.0))
    return evidence if evidence > 1.0 else 1.0
