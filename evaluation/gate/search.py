"""How a search of many models spends its pairs and its one chance of a false pass: values in,
values out.

Each trial's share of that chance is fixed before its pairs are seen. So nothing here, however it
orders or drops models, can make a false pass likelier.
"""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum

import numpy as np
from msgspec import Struct

from understudy.evaluation.gate.report import Check
from understudy.evaluation.statistics.paired import compare_rates
from understudy.evaluation.statistics.summaries import LEAST_LATENCIES
from understudy.policies.config.trials import GateSettings

FIRST_PAIRS = 8
FALLBACK_PAIRS = 40
# So many of the cheapest get their first pairs together. A dearer one waits until they are out.
_AT_A_TIME = 12
# In standard deviations. Eight losses to none is enough. With six, 3% of equal models are dropped.
_CLEARLY_WORSE = 2.8
_MOST_PAIRS = 100_000


class Prospect(StrEnum):
    OPEN = "open"
    PASSED = "passed"
    FAILED = "failed"
    # Not proven outside a margin, but not worth another pair.
    DROPPED = "dropped"
    STOPPED = "stopped"
    OUT_OF_SAMPLES = "out_of_samples"
    # All that it lacks is something that only a person can supply, and so would any other.
    BLOCKED = "blocked"


class Contender(Struct, frozen=True):
    name: str
    lab: str
    # As a multiple of the incumbent's.
    cost_ratio: float
    pairs: int = 0
    prospect: Prospect = Prospect.OPEN
    # More, for a verdict, if they are like those so far.
    pairs_needed: int | None = None


def risk_shares(newcomers: int, earlier_searches: int) -> list[float]:
    """For models in order of price. The nth gets 1/n of the first's, since it is scored only if all
    before it fail. The first search has four fifths, and all later ones the last between them."""
    whole = 4 / ((4 * earlier_searches + 1) * (4 * earlier_searches + 5))
    weights = [1 / place for place in range(1, newcomers + 1)]
    total = math.fsum(weights)
    return [whole * it / total for it in weights]


def fewest_pairs(gate: GateSettings, share: float) -> int:
    """For a pass, where neither side ever has a bad answer."""

    def needed(margin_points: float) -> int:
        clean = np.zeros(1)
        check = compare_rates(clean, clean, margin_points / 100, gate.confidence, share)
        return check.decided_at or 1 + (check.pairs_needed or _MOST_PAIRS)

    untimed = 0 if gate.slow_after_ms else LEAST_LATENCIES
    rates = needed(min(gate.empty_margin_points, gate.failure_margin_points))
    return max(rates, untimed + needed(gate.slow_margin_points))


def is_hopeless(checks: Iterable[Check], samples_left: int) -> bool:
    """Clearly worse than the incumbent on some check, and not on course to pass it all the same."""
    for check in checks:
        ours, theirs, interval = check.candidate, check.incumbent, check.interval
        if check.verdict == "inconclusive" and ours and theirs and interval:
            lead = _CLEARLY_WORSE * math.sqrt(ours.count + theirs.count)
            is_within = (interval.estimate or 0) < interval.margin
            is_on_course = is_within and (check.pairs_needed or math.inf) <= samples_left
            if ours.count - theirs.count > lead and not is_on_course:
                return True
    return False


def next_round(contenders: Sequence[Contender]) -> dict[str, int]:
    """How many more pairs to score, by name. Empty when the search is over."""
    if not (alive := cheapest_first(contenders)):
        return {}
    leader = alive[0]
    if leader.prospect is Prospect.PASSED:
        spare = fallback_for(leader, contenders)
        is_due = spare and spare.prospect is Prospect.OPEN and spare.pairs < FALLBACK_PAIRS
        return {spare.name: FIRST_PAIRS} if spare and is_due else {}
    if leader.prospect is Prospect.BLOCKED:
        return {}
    if leader.pairs < FIRST_PAIRS:
        untried = [it for it in alive if it.prospect is Prospect.OPEN and it.pairs < FIRST_PAIRS]
        return {it.name: FIRST_PAIRS - it.pairs for it in untried[:_AT_A_TIME]}
    # Each look reads all the pairs, so looks are few until a verdict is near.
    most = leader.pairs // 4
    more = min(most, leader.pairs_needed // 3) if leader.pairs_needed else most // 2
    return {leader.name: max(FIRST_PAIRS, more)}


def cheapest_first(contenders: Iterable[Contender]) -> list[Contender]:
    """Those that have passed, or still could."""
    hopeful = (Prospect.OPEN, Prospect.PASSED, Prospect.BLOCKED)
    alive = (it for it in contenders if it.prospect in hopeful)
    return sorted(alive, key=lambda it: (it.cost_ratio, it.name))


def fallback_for(winner: Contender, contenders: Iterable[Contender]) -> Contender | None:
    """One lab's models tend to go down together."""
    return next((it for it in cheapest_first(contenders) if it.lab != winner.lab), None)
