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
    risk_shares,
)
from understudy.evaluation.statistics.paired import compare_rates
from understudy.policies.config.trials import GateSettings

GATE = GateSettings()
SAMPLES, USUAL, MARGIN = 1000, 0.02, GATE.empty_margin_points / 100
SHARES = risk_shares(12, 0)
# What the other checks need, where nothing fails and nothing is slow.
FEWEST = [fewest_pairs(GATE, share) for share in SHARES]


def looked_at(contender, candidate, incumbent):
    place, pairs = int(contender.name), len(candidate)
    found = compare_rates(candidate, incumbent, MARGIN, GATE.confidence, SHARES[place])
    check = Check(
        name="empty",
        about="",
        verdict=found.verdict,
        candidate=found.candidate,
        incumbent=found.incumbent,
        interval=Interval("points", MARGIN, found.estimate),
        pairs_needed=found.pairs_needed,
    )
    prospect = Prospect.OPEN if pairs < SAMPLES else Prospect.OUT_OF_SAMPLES
    if found.verdict == "fail":
        prospect = Prospect.FAILED
    elif found.verdict == "pass" and pairs >= FEWEST[place]:
        prospect = Prospect.PASSED
    elif is_hopeless([check], SAMPLES - pairs):
        prospect = Prospect.DROPPED
    needed = found.pairs_needed
    if "pass" in (found.verdict, found.leaning):
        needed = max(needed or 0, FEWEST[place] - pairs)
    return replace(contender, pairs=pairs, prospect=prospect, pairs_needed=needed)


def search(rng, rates):
    """`rates` are in order of price. Gives the winner's place among them, and the calls made."""
    incumbent, empty = rng.random(SAMPLES) < USUAL, [rng.random(SAMPLES) < it for it in rates]
    field = {str(at): Contender(str(at), f"lab-{at}", at) for at in range(len(rates))}
    while wanted := next_round(list(field.values())):
        for name, more in wanted.items():
            pairs = min(field[name].pairs + more, SAMPLES)
            field[name] = looked_at(field[name], empty[int(name)][:pairs], incumbent[:pairs])
    passed = (int(it.name) for it in cheapest_first(field.values()) if it.prospect == "passed")
    pairs = [it.pairs for it in field.values()]
    return next(passed, None), sum(pairs) + max(pairs)


def calls_to_name_the_cheapest(rng):
    """Prices are in random order. A run that names any other counts as infinitely long."""
    rates = rng.permutation([USUAL] * 4 + np.linspace(0.22, 0.9, 8).tolist()).tolist()
    winner, calls = search(rng, rates)
    return calls if winner == rates.index(USUAL) else math.inf


def names_another(rng):
    return calls_to_name_the_cheapest(rng) == math.inf


def takes_over_1000_calls(rng):
    return calls_to_name_the_cheapest(rng) > 1000


def passes_any_on_the_margin(rng):
    """At any look at any of the 1,000 pairs, with none dropped: the most that a search, and any
    shadowing that goes on after it, could pass."""
    incumbent = rng.random(SAMPLES) < USUAL
    candidates = rng.random((12, SAMPLES)) < USUAL + MARGIN
    checks = (
        compare_rates(it, incumbent, MARGIN, GATE.confidence, share)
        for it, share in zip(candidates, SHARES, strict=True)
    )
    return any(check.first_passed_at for check in checks)
