from collections import Counter
from random import Random

import pytest

from understudy.policies.routing import Arm, BlockAssigner, Variant, sticky

USERS = [f"user-{number}" for number in range(3000)]


def shares(**percents):
    return [Arm(Variant(name, f"lab/{name}"), percent) for name, percent in percents.items()]


def assigned(arms, route="books"):
    return {user: sticky(route, user, arms).name for user in USERS}


@pytest.mark.parametrize("percents", [{"a": 30, "b": 70}, {"a": 1, "b": 66, "c": 33, "d": 0}])
def test_every_hundred_requests_have_the_exact_split_in_a_new_order(percents):
    blocks = BlockAssigner(shares(**percents), Random(1))

    hundreds = [tuple(blocks.assign().name for _ in range(100)) for _ in range(20)]

    assert all(Counter(hundred) == Counter(percents) for hundred in hundreds)
    assert len(set(hundreds)) == 20


def test_users_are_spread_in_proportion():
    counts = Counter(assigned(shares(a=20, b=70, c=10, d=0)).values())

    assert {name: round(count / 300) for name, count in counts.items()} == {"a": 2, "b": 7, "c": 1}


@pytest.mark.parametrize("seed", range(5))
def test_raising_a_share_moves_nobody_back(seed):
    chance = Random(seed)
    other = chance.choice([0, 10, 30])
    low, high = sorted(chance.sample(range(101 - other), 2))

    before = assigned(shares(primary=100 - other - low, arm=low, other=other))
    after = assigned(shares(other=other, arm=high, primary=100 - other - high))

    assert all(after[user] == "arm" for user in USERS if before[user] == "arm")
    assert all(before[user] == "primary" for user in USERS if after[user] == "primary")


def test_routes_choose_their_users_independently():
    arms = shares(a=50, b=50)
    books, tickets = assigned(arms), assigned(arms, "tickets")

    assert 1350 < sum(books[user] == tickets[user] for user in USERS) < 1650
