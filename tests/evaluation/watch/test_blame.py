"""Seeded rollouts through the watch's own state, with no store, counted over many runs."""

from random import Random

import pytest

from evaluation.traffic.observation import Conduct, Observation
from evaluation.watch.state import RouteState
from policies.ledger import transitions
from policies.ledger.standing import standing_of
from policies.schema.route import Route
from tests.support.traffic import NEW, OLD

RUNS = 30
ROUTE = Route(primary=OLD.name)
BEFORE = transitions.adopt(OLD, now=0)


def is_blamed(seed, usual, old, new, *, percent=100, same_requests=False):
    """Each of `usual`, `old` and `new` is the chance of an empty answer and of a failure."""
    random, state = Random(seed), RouteState()

    def conduct(variant, chances, hardness):
        if random.random() < chances[1]:
            return Conduct(variant.fingerprint, failed=True)
        empty = (hardness if same_requests else random.random()) < chances[0]
        return Conduct(variant.fingerprint, False, empty, random.lognormvariate(7, 0.7))

    def observe(at, variant, chances):
        hardness = random.random()
        own = conduct(variant, chances, hardness)
        rescues = (
            [conduct(OLD, old, hardness)] if variant is NEW and (own.failed or own.empty) else []
        )
        return Observation("", at, False, None, str(at), 1, None, own, rescues)

    history = [observe(at, OLD, usual) for at in range(300)]
    state.absorb(history, standing_of(BEFORE, "books", ROUTE), ROUTE)
    ledger, _ = transitions.begin_rollout(BEFORE, NEW, tuple(sorted({percent, 100})), now=300)
    standing = standing_of(ledger, "books", ROUTE)
    state.follow(standing, ROUTE, now=300)
    live = [
        observe(at, NEW, new) if random.random() * 100 < percent else observe(at, OLD, old)
        for at in range(300, 800)
    ]
    state.absorb(live, standing, ROUTE)
    return state.guardings[NEW.fingerprint].blamed is not None


GOOD, VAGUE = (0.02, 0.01), (0.24, 0.01)


@pytest.mark.parametrize(
    ("usual", "new", "how"),
    [
        (GOOD, (0.3, 0.01), {}),
        (GOOD, (0.02, 0.3), {"percent": 50}),
        # The incumbent then fails many of its rescues, and is still the better.
        (VAGUE, (0.6, 0.01), {"same_requests": True}),
    ],
)
def test_a_fault_of_its_own_is_always_blamed(usual, new, how):
    assert all(is_blamed(seed, usual, usual, new, **how) for seed in range(RUNS))


@pytest.mark.parametrize(
    ("usual", "both", "how", "most"),
    [
        (VAGUE, VAGUE, {}, 0.05),
        (GOOD, (0.5, 0.01), {"same_requests": True}, 0),
        (GOOD, (0.02, 0.9), {}, 0),
        # A few lucky rescues at the start can make a partial outage look like its own fault.
        (GOOD, (0.02, 0.5), {}, 0.2),
        (GOOD, (0.02, 0.3), {"percent": 50}, 0.2),
    ],
)
def test_trouble_that_both_share_is_seldom_blamed(usual, both, how, most):
    assert sum(is_blamed(seed, usual, both, both, **how) for seed in range(RUNS)) <= most * RUNS
