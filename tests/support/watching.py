"""A route under the watch, in virtual time, with the records that a gateway would report."""

import time
from random import Random

from tests.support.traffic import NEW, NOON, OLD, attempt, request
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.ledger.storage import amend, history, read_standing
from understudy.evaluation.live.intake import record_feedback, record_requests
from understudy.evaluation.live.loop import tick
from understudy.evaluation.records import Feedback
from understudy.evaluation.status.routes import read_status
from understudy.policies.config.policy import Policy
from understudy.policies.ledger import commands
from understudy.policies.routing import BlockAssigner


class Scene:
    def __init__(self, store, *, now=NOON, seed=1, name="books", **route):
        self.store, self.now, self.random = store, now, Random(seed)
        # By name: the chance of each outcome other than `ok`, and the time that it takes.
        self.models = {}
        # By name: the attempts of each request that is assigned to it, in place of those chances.
        self.scripts = {}
        # What the catalog lists for any model.
        self.providers = {}
        self.sent = []
        self._blocks = None
        self.name = name
        self.deploy(**route)

    @classmethod
    def of(cls, store, policy, name):
        """To promote on, or to read, a route that a real gateway serves now."""
        scene = cls.__new__(cls)
        scene.store, scene.policy, scene.name, scene.now = store, policy, name, time.time()
        scene.route = policy.routes[name]
        return scene

    def deploy(self, **route):
        self.policy = Policy.model_validate({"routes": {self.name: {"primary": OLD.name, **route}}})
        self.route = self.policy.routes[self.name]
        reconcile(self.store, self.policy, who="test", now=self.now)

    def rename(self, name):
        old_name, self.name = self.name, name
        self.deploy(match=[old_name], rollout=self.route.rollout)

    def promote(self, variant=NEW, **terms):
        terms = commands.Terms(reason="it passed", **terms)

        def move(ledger):
            return commands.promote(ledger, self.name, self.route, variant, terms, {}, self.now)

        amend(self.store, self.name, move, who="test", now=self.now)

    def behave(self, variant, *, ms=100, **chances):
        self.models[variant.name] = ms, chances
        self.scripts.pop(variant.name, None)

    def script(self, variant, *attempts):
        self.scripts[variant.name] = attempts

    def send(self, count, *, per_tick=50, per_s=5, **fields):
        """Requests assigned as the ledger says, with a pass of the watch after each batch."""
        for start in range(0, count, per_tick):
            lineup = self.standing.lineup
            if not self._blocks or self._blocks.shares != lineup.shares():
                self._blocks = BlockAssigner(lineup.shares(), self.random)
            size = min(per_tick, count - start)
            self.report([self._race(lineup, fields) for _ in range(size)], per_s=per_s)

    def report(self, records, *, per_s=5):
        for record in records:
            self.now += 1 / per_s
            record.at, record.route = self.now, self.name
        self.sent += records
        record_requests(self.store, records)
        self.tick()

    def give_feedback(self, records, name, value):
        items = [Feedback(record.id, name, value, self.now) for record in records]
        record_feedback(self.store, items)

    def tick(self, after_s=0):
        self.now += after_s
        while tick(self.store, self.policy, self.now, list_providers=lambda _: self.providers):
            pass

    def settle(self):
        self.tick(after_s=5)

    @property
    def standing(self):
        return read_standing(self.store, self.name, self.route)

    @property
    def status(self):
        routes = read_status(self.store, self.policy, self.now).routes
        return next(it for it in routes if it.name == self.name)

    @property
    def alerts(self):
        return [(alert.kind, alert.variant) for alert in self.status.alerts]

    def variant(self, variant):
        return next(each for each in self.status.variants if each.name == variant.name)

    def changes(self, kind):
        return history(self.store, self.name, kinds=[kind])

    def _race(self, lineup, fields):
        assigned, attempts = self._blocks.assign(), []
        if script := self.scripts.get(assigned.name):
            return request(assigned, *script, **fields)
        for variant in lineup.chain(assigned):
            ms, chances = self.models.get(variant.name, (100, {}))
            weights = [*chances.values(), 1 - sum(chances.values())]
            (outcome,) = self.random.choices([*chances, "ok"], weights)
            attempts.append(attempt(variant, outcome, "fallback" if attempts else "first", ms=ms))
            if outcome == "ok" or (outcome == "empty" and not lineup.is_arm(variant)):
                break
        return request(assigned, *attempts, **fields)
