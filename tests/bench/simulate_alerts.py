"""Seeded traffic through the watch's own state, with providers that go bad and callers that fail.

There is no store in it. `simulate_gate` prints its rows.
"""

import math
from dataclasses import dataclass
from random import Random

from tests.support.traffic import OLD, attempt, request
from understudy.evaluation.live.alert_rules import due_alerts
from understudy.evaluation.live.observations import observe
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.records import RequestKind
from understudy.policies.config.route import Route
from understudy.policies.ledger import transitions
from understudy.policies.ledger.standing import standing_of

ROUTE = Route(primary=OLD.name)
STANDING = standing_of(transitions.adopt(OLD, now=0), "books", ROUTE)
HISTORY = 300
QUIET_PER_S = 650 / 86_400
SITES = [RequestKind(f"site {n}", f"prompt {n}", "under 4 kB") for n in range(4)]


class Watch:
    def __init__(self, seed, per_s=QUIET_PER_S):
        self.random, self.state = Random(seed), RouteState()
        self.now, self._gap_s = 1e9, 1 / per_s

    def send(self, outcome, provider="", kind=SITES[0], gave_up=False, **failure):
        self.now += self._gap_s
        record = request(OLD, attempt(OLD, outcome, provider=provider, **failure), at=self.now)
        record.kind, record.gave_up = kind, gave_up
        self.state.absorb([observe(record, str)], STANDING, ROUTE)

    def draw(self, empty, fails=0.01):
        chance = self.random.random()
        return "invalid" if chance < fails else "empty" if chance < fails + empty else "ok"

    def choose(self, shares):
        return self.random.choices(list(shares), shares.values())[0]

    @property
    def proven(self):
        return [it.provider for it in self.state.recent[OLD.fingerprint].proven]

    @property
    def alerts(self):
        return list(due_alerts("books", ROUTE, STANDING, self.state, [], self.now))


@dataclass
class BadProvider:
    """Provider B goes bad, and A stays as it was."""

    usual_empty: float = 0.02
    share: float = 0.5
    empty: float = 1
    fails: float = 0
    sites: int = 1
    # Its calls hang, `named` or `unnamed`, until their callers give up.
    hangs: str = ""

    def requests_to_avoid(self, seed):
        """Of its own, until it is proven. Infinite if the other ever is."""
        watch, its = self._begin(seed), 0
        while not watch.proven and its < 1000:
            its += self._send(watch) == "B"
        return its if set(watch.proven) == {"B"} else math.inf

    def is_unnamed(self, seed):
        """In the spike alert, within 15 of its requests, where nothing avoids it."""
        watch, its = self._begin(seed), 0
        while its < 15:
            its += self._send(watch) == "B"
            if any("provider B" in alert.causes for alert in watch.alerts):
                return False
        return True

    def _begin(self, seed):
        watch = Watch(seed)
        for _ in range(HISTORY):
            self._send(watch, is_bad=False)
        return watch

    def _send(self, watch, is_bad=True):
        provider = watch.choose({"A": 1 - self.share, "B": self.share})
        if is_bad and provider == "B" and self.hangs:
            watch.send(provider="B" if self.hangs == "named" else "", **HANGS)
            return provider
        chances = (self.empty, self.fails) if is_bad and provider == "B" else (self.usual_empty,)
        watch.send(watch.draw(*chances), provider, watch.random.choice(SITES[: self.sites]))
        return provider


def false_avoidances_per_100_000(seed, traffic, requests=1000):
    watch, found = Watch(seed), 0
    for number in range(requests):
        traffic(watch, number)
        if proven := watch.proven:
            found += len(proven)
            watch.state.recent[OLD.fingerprint].follow(proven, watch.now)
    return found * 100_000 / requests


def equal_providers(empty):
    return lambda watch, _: watch.send(watch.draw(empty), watch.choose({"A": 5, "B": 3, "C": 2}))


def shared_outages(watch, number):
    """Every provider goes to 70% empty for 40 requests in each 200."""
    watch.send(watch.draw(0.7 if number % 200 >= 160 else 0.02), watch.choose({"A": 1, "B": 1}))


def shared_hangs(watch, number):
    """On every provider, half of the calls hang unnamed for 60 requests in each 200."""
    if number % 200 >= 140 and watch.random.random() < 0.5:
        watch.send(**HANGS)
    else:
        watch.send("ok", watch.choose({"A": 5, "B": 3, "C": 2}))


def harder_requests(watch, _):
    """One call site is 60% empty anywhere, and nearly all of it goes to B."""
    is_hard = watch.random.random() < 0.3
    provider = watch.choose({"A": 1, "B": 9} if is_hard else {"A": 9, "B": 1})
    watch.send(watch.draw(0.6 if is_hard else 0.02), provider, SITES[is_hard])


def names_a_cause_falsely(seed):
    """In the first 100 requests of a rise that falls evenly on three providers and four sites."""
    watch = Watch(seed)
    for number in range(HISTORY + 100):
        outcome = watch.draw(0.02 if number < HISTORY else 0.5)
        watch.send(outcome, watch.choose({"A": 5, "B": 3, "C": 2}), watch.random.choice(SITES))
        if number >= HISTORY and any(it.causes for it in watch.alerts if it.kind == "empty_spike"):
            return True
    return False


HANGS = {"outcome": "cancelled", "gave_up": True, "ms": 5000}
NO_CREDIT = {"outcome": "error", "cause": "account", "status": 402}


def requests_to_failure_alert(seed, fault, per_s=QUIET_PER_S):
    watch = Watch(seed, per_s)
    for _ in range(HISTORY):
        watch.send(watch.draw(0.02))
    for number in range(1, 100):
        watch.send(**fault)
        if any(alert.kind == "requests_failing" for alert in watch.alerts):
            return number
    return math.inf


def false_failure_alerts_per_100_000(seed, requests=500):
    watch, raised = Watch(seed), 0
    for _ in range(requests):
        was_firing = watch.state.failing.firing
        watch.send(watch.draw(0.02, fails=0.02))
        raised += watch.state.failing.firing and not was_firing
    return raised * 100_000 / requests
