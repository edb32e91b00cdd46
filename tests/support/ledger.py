"""Drives one route's ledger as operators and evaluators would, on a clock that always moves."""

from tests.support.trials import NEW, add_trial, policy_of
from understudy.evaluation.gate.promotion import promote
from understudy.evaluation.ledger.moves import advance_rollout, reconcile, rollback
from understudy.evaluation.ledger.storage import history, read_standing
from understudy.policies.ledger.commands import Terms


class Site:
    def __init__(self, store):
        self.store = store
        self.route = "books"
        self.policy = None
        self.clock = 1000.0

    def now(self):
        self.clock += 1
        return self.clock

    def deploy(self, policy=None, **books):
        policy = policy or policy_of(**books)
        changes = reconcile(self.store, policy, who="serve", now=self.now())
        self.policy = policy
        return [change.kind for change in changes]

    def trial(self, *sides, name=NEW, **how):
        return add_trial(
            self.store, self.policy, *sides, at=self.now(), name=name, route=self.route, **how
        )

    def promote(self, name=NEW, **terms):
        return promote(
            self.store, self.policy, self.route, name, Terms(**terms), who="me", now=self.now()
        )

    def force(self, name=NEW, **terms):
        return self.promote(name, force=True, reason="retired", **terms)

    def rollback(self, name=None):
        return rollback(self.store, self.policy, self.route, name, who="me", now=self.now())

    def advance(self, times=1):
        for _ in range(times):
            rollout = self.standing.rollout
            assert advance_rollout(self.store, self.route, rollout, evidence={}, now=self.now())

    @property
    def standing(self):
        return read_standing(self.store, self.route, self.policy.routes[self.route])

    @property
    def shares(self):
        return {arm.variant.name: arm.percent for arm in self.standing.lineup.shares()}

    @property
    def fallbacks(self):
        return [variant.name for variant in self.standing.lineup.fallbacks]

    @property
    def held(self):
        return [(held.variant.name, held.asked_in) for held in self.standing.held]

    @property
    def history(self):
        return history(self.store, self.route)
