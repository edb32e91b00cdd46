"""Scout's search on drawn outcomes, with the product's own rules for what to score and to drop.

The incumbent is empty on 2% of 1,000 requests. Answers that are not empty are the same, so no judge
is called.
"""

import math

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.report import Check, Interval
from understudy.evaluation.gate.search import (
    Contender,
    Prospect,
    cheapest_first,
    fewest_pairs,
    is_hopeless,
    next_round,
    risk_share,
)
from understudy.evaluation.statistics.paired import compare_rates
from understudy.policies.config.trials import GateSettings

GATE = GateSettings()
SAMPLES, USUAL, MARGIN = 1000, 0.02, GATE.empty_margin_points / 100
SHARE = risk_share(12, 0)
# What the other checks need, where nothing fails and nothing is slow.
FEWEST = fewest_pairs(GATE, SHARE)


def prospect(candidate, incumbent):
    found = compare_rates(candidate, incumbent, MARGIN, GATE.confidence, SHARE)
    check = Check(
        name="empty",
        about="",
        verdict=found.verdict,
        candidate=found.candidate,
        incumbent=found.incumbent,
        interval=Interval("points", MARGIN, found.estimate),
        pairs_needed=found.pairs_needed,
    )
    if found.verdict == "fail":
        return Prospect.FAILED
    if found.verdict == "pass" and len(candidate) >= FEWEST:
        return Prospect.PASSED
    if is_hopeless([check], SAMPLES - len(candidate)):
        return Prospect.DROPPED
    return Prospect.OPEN if len(candidate) < SAMPLES else Prospect.OUT_OF_SAMPLES


def search(rng, rates):
    """`rates` are in order of price. Gives the winner's place among them, and the calls made."""
    incumbent, empty = rng.random(SAMPLES) < USUAL, [rng.random(SAMPLES) < it for it in rates]
    field = {str(at): Contender(str(at), f"lab-{at}", at) for at in range(len(rates))}
    while wanted := next_round(list(field.values())):
        for name, more in wanted.items():
            pairs = min(field[name].pairs + more, SAMPLES)
            outlook = prospect(empty[int(name)][:pairs], incumbent[:pairs])
            field[name] = replace(field[name], pairs=pairs, prospect=outlook)
    passed = (int(it.name) for it in cheapest_first(field.values()) if it.prospect == "passed")
    pairs = [it.pairs for it in field.values()]
    return next(passed, None), sum(pairs) + max(pairs)


def calls_to_name_the_cheapest(rng):
    """Prices are in random order. A run that names any other counts as infinitely long."""
    rates = rng.permutation([USUAL] * 4 + np.linspace(0.22, 0.9, 8).tolist()).tolist()
    winner, calls = search(rng, rates)
    return calls if winner == rates.index(USUAL) else math.inf


def takes_over_1000_calls(rng):
    return calls_to_name_the_cheapest(rng) > 1000


def passes_any_on_the_margin(rng):
    """At any look at any of the 1,000 pairs, with none dropped: the most that a search, and any
    shadowing that goes on after it, could pass."""
    incumbent = rng.random(SAMPLES) < USUAL
    candidates = rng.random((12, SAMPLES)) < USUAL + MARGIN
    checks = (compare_rates(it, incumbent, MARGIN, GATE.confidence, SHARE) for it in candidates)
    return any(check.first_passed_at for check in checks)
