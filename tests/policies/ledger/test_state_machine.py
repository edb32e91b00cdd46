"""Random edits, stale restarts and commands, against a tally of permissions kept apart."""

import random
from collections import Counter
from contextlib import suppress

import msgspec
import pytest

from tests.support.trials import policy_of
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import commands, transitions
from understudy.policies.ledger.proposals import Ledgers, apply_to_ledgers
from understudy.policies.ledger.standing import standing_of
from understudy.policies.ledger.state import Ledger

NAMES = ["a", "b", "c", "d"]


class World:
    """One application's traffic, whose route is renamed now and then."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.books, self.now, self.seen = Ledgers(), 0.0, Counter()
        self.file = {"primary": "a", "match": "app/model", "variants": {}, "override": {}}
        self.file["variants"] = {name: self._model() for name in NAMES}
        self.deployed = [policy_of({"books": self.file})]
        self.allowed = {self.route.variant("a").fingerprint}
        self._load(self.deployed[0])

    @property
    def name(self):
        return next(iter(self.deployed[-1].routes))

    @property
    def route(self):
        return self.deployed[-1].routes[self.name]

    @property
    def ledger(self):
        return self.books.by_id[self.books.by_route[self.name]]

    def edit(self):
        pick, name = self.random.choice, self.random.choice(NAMES)
        arms = self.random.sample(NAMES, 2)
        self.file |= pick(
            [
                {"primary": name},
                {"variants": self.file["variants"] | {name: self._model()}},
                {"split": {arm: pick([0, 10, 50]) for arm in arms}},
                {"fallback": arms},
                {"hedge_after_ms": pick([100, 200])},
                {"override": {name: f"reason {self.now}"}},
            ]
        )
        self.file["split"] = {
            arm: share
            for arm, share in self.file.get("split", {}).items()
            if arm != self.file["primary"]
        }
        self.deployed.append(policy_of({pick(["books", "books", "search", "find"]): self.file}))
        if self.route.override.get(name) == f"reason {self.now}":
            self.allowed.add(self.route.variant(name).fingerprint)
        self._load(self.deployed[-1])

    def restart_stale(self):
        before = self.ledger
        self._load(self.random.choice(self.deployed))
        assert (self.ledger.primary, self.ledger.rollout) == (before.primary, before.rollout)
        assert self.ledger.admitted == before.admitted

    def promote(self):
        variant = self.route.variant(self.random.choice(NAMES))
        hold, force = self.random.random() < 0.3, self.random.random() < 0.3
        terms = commands.Terms(hold, (), force, "because")
        if not commands.already_done(self.ledger, variant, terms):
            self._keep(
                *commands.promote(self.ledger, self.name, self.route, variant, terms, {}, self.now)
            )
            self.allowed.add(variant.fingerprint)

    def roll_back(self):
        name = self.random.choice([None, None, *NAMES])
        ledger, events = commands.roll_back(
            self.ledger, self.deployed[-1], self.name, name, "", self.now
        )
        self._keep(ledger, events)
        self.allowed.remove(events[-1].variant.fingerprint)

    def advance(self):
        if self.ledger.rollout:
            ledger, kind = transitions.advance(self.ledger, self.ledger.rollout, self.now)
            self._keep(ledger, [])
            self.seen[kind] += 1

    def trip_guard(self):
        if guards := self.ledger.guards():
            guard = self.random.choice(guards)
            assert transitions.successor(self.ledger, guard.variant) == guard.against
            self._keep(*transitions.roll_back(self.ledger, guard.variant, self.now))
            self.allowed.remove(guard.variant.fingerprint)

    def check_replicas(self):
        for policy in (self.deployed[-1], self.random.choice(self.deployed)):
            ((name, route),) = policy.routes.items()
            ledger = self.books.by_id[self.books.by_route[name]]
            standing = standing_of(ledger, name, route)
            shares = standing.lineup.shares()
            fingerprints = [arm.variant.fingerprint for arm in shares]
            assert set(fingerprints) <= self.allowed
            assert len(set(fingerprints)) == len(fingerprints)
            assert min(arm.percent for arm in shares) >= 0
            assert standing.incumbent.fingerprint == self.ledger.primary.fingerprint
            if standing.lineup.primary_is_watched:
                assert standing.lineup.fallbacks[0] == standing.rollout.against

    def _model(self):
        return f"lab/model-{self.random.randrange(7)}"

    def _load(self, policy):
        self.books, events = apply_to_ledgers(self.books, policy, self.now)
        self.seen.update(event.kind for each in events.values() for event in each)
        again, repeated = apply_to_ledgers(self.books, policy, self.now)
        assert again == self.books
        assert not any(repeated.values())

    def _keep(self, ledger, events):
        stored = msgspec.json.decode(msgspec.json.encode(ledger), type=Ledger)
        self.books.by_id[self.books.by_route[self.name]] = stored
        self.seen.update(event.kind for event in events)


@pytest.mark.parametrize("seeds", [range(40), range(40, 80)])
def test_first_choice_traffic_goes_only_where_it_was_allowed(seeds):
    seen = Counter()
    for seed in seeds:
        world = World(seed)
        moves = [world.edit] * 4 + [world.promote, world.advance] * 2
        moves += [world.restart_stale, world.roll_back, world.trip_guard]
        for _ in range(70):
            world.now += 1
            with suppress(ConfigError):
                world.random.choice(moves)()
            world.check_replicas()
        seen += world.seen

    assert seen["adopted"] == len(seeds)
    reached = {"inherited", "held", "overridden", "stepped", "abandoned", "rolled_back", "forced"}
    assert reached <= set(seen)
