"""Seeded rollouts through the watch's own state, with rescues and the time that requests take.

There is no store, hedge or breaker in it. `simulate_gate` prints its rows.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from tests.support.traffic import NEW, OLD
from understudy.evaluation.live.alert_rules import due_alerts
from understudy.evaluation.live.observations import Observation, VariantResult
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.records import OpenSince
from understudy.gateway.proxy.open_requests import open_since
from understudy.policies.config.route import Route
from understudy.policies.ledger import transitions
from understudy.policies.ledger.standing import standing_of

ROUTE = Route(primary=OLD.name)
ADOPTED = transitions.adopt(OLD, now=0)
HISTORY = 300
BEGAN_AT = 1000.0
# From a move in the ledger until the gateways follow it.
FOLLOW_S = 0.25


@dataclass(frozen=True)
class Model:
    empty: float = 0.02
    fails: float = 0.01
    # How many times longer than usual it takes.
    slowness: float = 1


GOOD, VAGUE, SILENT = Model(), Model(empty=0.24), Model(empty=1, fails=0)


@dataclass
class Ending:
    # How many requests the new variant had been assigned when it was blamed, open ones included.
    blamed_after: float = math.inf
    was_compared: bool = False
    alerted: bool = False


@dataclass
class Rollout:
    usual: Model
    old: Model
    new: Model
    percent: int = 100
    # Of the new variant's.
    requests: int = 400
    per_s: float = 5
    median_s: float = 0.1
    # The time that an empty answer takes, as a share of a full one's.
    empty_speed: float = 1
    # The two are empty on the same requests, as far as their rates allow.
    same_requests: bool = False
    # A failure is an error that gets one retry, and not a timeout.
    retried: bool = False
    # The fault comes and goes, for this long each time.
    flaps_s: float = math.inf
    # This share is one request, sent again and again, to which the new variant gives cut-off JSON.
    repeated: float = 0
    tick_s: float = 0.2
    waived: tuple[str, ...] = ()

    def run(self, seed):
        random, state, ending = Random(seed), RouteState(), Ending()
        history = [self._request(random, at, OLD) for at in range(HISTORY)]
        state.absorb(history, standing_of(ADOPTED, "books", ROUTE), ROUTE)
        steps = tuple(sorted({self.percent, 100}))
        ledger, _ = transitions.begin_rollout(ADOPTED, NEW, steps, BEGAN_AT, self.waived)
        standing = followed = standing_of(ledger, "books", ROUTE)
        state.follow(standing, ROUTE, BEGAN_AT)
        guarding = state.guardings[NEW.fingerprint]
        now, moved_at, sent, assigned, waiting = BEGAN_AT, 0, 0, 0, []
        numbers = Counter()
        while assigned < self.requests or waiting:
            now += self.tick_s
            while assigned < self.requests and (at := BEGAN_AT + sent / self.per_s) <= now:
                followed = standing if at >= moved_at + FOLLOW_S else followed
                variants, percents = zip(*_shares(followed), strict=True)
                (variant,) = random.choices(variants, percents)
                waiting.append(self._request(random, at, variant))
                numbers[variant.fingerprint] += 1
                waiting[-1].request_id = str(numbers[variant.fingerprint])
                sent, assigned = sent + 1, assigned + (variant.fingerprint == NEW.fingerprint)
            ended = [it for it in waiting if it.at + it.latency_ms / 1000 <= now]
            settled_by, likely_by = state.reported_by(now, _still_open(waiting, now))
            taken = [it for it in ended if it.at <= settled_by]
            state.absorb(taken, standing, ROUTE)
            young = [it for it in ended if settled_by < it.at <= likely_by]
            state.look_ahead(young, standing, ROUTE)
            incumbent, guard = state.history(OLD.fingerprint), ledger.rollout.guard
            if self.repeated:
                ending.alerted |= any(due_alerts("books", ROUTE, standing, state, [], now))
            if guarding.blamed and not incumbent.is_failing:
                return replace(ending, blamed_after=assigned)
            if guarding.should_share(guard.is_compared, incumbent) != guard.is_compared:
                ledger = transitions.compare(ledger, guard, not guard.is_compared)
                standing, moved_at = standing_of(ledger, "books", ROUTE), now
                ending.was_compared = True
            gone = {it.at for it in taken}
            waiting = [it for it in waiting if it.at not in gone]
        return ending

    def _request(self, random, at, variant):
        is_new, hardness = variant.fingerprint == NEW.fingerprint, random.random()
        is_usual = at < BEGAN_AT or (at - BEGAN_AT) // self.flaps_s % 2
        old, new = (self.usual, self.usual) if is_usual else (self.old, self.new)
        is_repeated = at >= BEGAN_AT and random.random() < self.repeated
        own = self._attempt(random, variant, new if is_new else old, hardness)
        if own.failed and self.retried:
            own = self._attempt(random, variant, new if is_new else old, hardness)
            own.failed = True
        if is_repeated and is_new:
            own = VariantResult(NEW.fingerprint, True, False, self.median_s * 1000)
        attempts = [own]
        if is_new and (own.empty is not False or is_repeated):
            attempts.append(self._attempt(random, OLD, old, hardness))
        latency_ms = sum(it.wait_ms or 0 for it in attempts)
        served_by = attempts[-1].fingerprint if latency_ms else None
        body = "again" if is_repeated else str(at)
        return Observation("", at, False, None, body, latency_ms, served_by, own, attempts[1:])

    def _attempt(self, random, variant, model, hardness):
        if random.random() < model.fails:
            return VariantResult(variant.fingerprint, failed=True)
        empty = (hardness if self.same_requests else random.random()) < model.empty
        wait_ms = self.median_s * 1000 * model.slowness * random.lognormvariate(0, 0.7)
        wait_ms *= self.empty_speed if empty else 1
        return VariantResult(variant.fingerprint, False, empty, wait_ms)


def _still_open(waiting, now):
    by_variant = {OLD.fingerprint: [], NEW.fingerprint: []}
    for it in waiting:
        if it.at + it.latency_ms / 1000 > now:
            by_variant[it.own.fingerprint].append((int(it.request_id), it.at))
    return OpenSince.earliest(map(open_since, by_variant.values()))


def _shares(standing):
    return [(arm.variant, arm.percent) for arm in standing.lineup.shares()]


def shared(usual, both, **how):
    return Rollout(usual, both, both, **{"tick_s": 10} | how)


def own(usual, new, **how):
    return Rollout(usual, usual, new, **how)


SLOW = {"median_s": 7}
NOT_ITS_FAULT = {
    "Both stay 24% empty": shared(VAGUE, VAGUE),
    "The same, 7 s, quick empties": shared(VAGUE, VAGUE, **SLOW, empty_speed=0.05, tick_s=4),
    "The same, 7 s, in one burst": shared(VAGUE, VAGUE, **SLOW, per_s=1000, tick_s=4),
    "Both from 2% to 30% empty": shared(GOOD, Model(empty=0.3)),
    "Both from 24% to 45% empty": shared(VAGUE, Model(empty=0.45), requests=2000),
    "The same, at the 10% step": shared(VAGUE, Model(empty=0.45), percent=10, requests=100),
    "That rise, 7 s, quick empties": shared(
        VAGUE, Model(empty=0.45), **SLOW, empty_speed=0.05, tick_s=4
    ),
    "Both from 24% to 60% empty": shared(VAGUE, Model(empty=0.6)),
    "Both time out on 30%": shared(GOOD, Model(fails=0.3)),
    "Both err on 50%, with retries": shared(GOOD, Model(fails=0.5), retried=True),
    "Both err on 70%, on and off": shared(GOOD, Model(fails=0.7), flaps_s=8),
    "Both 4 times slower": shared(GOOD, Model(slowness=4)),
    "The same, new 1.4 times slower": Rollout(
        GOOD, Model(slowness=4), Model(slowness=5.6), tick_s=10
    ),
    "Both emptier, failing and slow": shared(VAGUE, Model(0.45, 0.2, 4)),
    "24% to 45%, new 30 times slower": Rollout(
        VAGUE,
        Model(empty=0.45),
        Model(empty=0.45, slowness=30),
        median_s=1,
        empty_speed=0.01,
        tick_s=3,
        waived=("latency",),
    ),
    "Both err on 50%, 90 s": shared(GOOD, Model(fails=0.5), median_s=90, per_s=1, tick_s=30),
}
REPEATED = own(GOOD, GOOD, repeated=0.9, requests=100, tick_s=2)
# With the most that the median may be.
ITS_FAULT = {
    "Always empty, against 2%": (own(GOOD, SILENT), 15),
    "The same, at the 10% step": (own(GOOD, SILENT, percent=10), 15),
    "The same, 7 s, at the 10% step": (own(GOOD, SILENT, **SLOW, percent=10, tick_s=1), None),
    "The same, 7 s, at 100%": (own(GOOD, SILENT, **SLOW, tick_s=1), None),
    "Always empty, against 24%": (own(VAGUE, SILENT), None),
    "Against 24%, at the 10% step": (own(VAGUE, SILENT, percent=10), 15),
    "30% empty, against 2%": (own(GOOD, Model(empty=0.3)), 120),
    "60% empty, against 24%": (own(VAGUE, Model(empty=0.6), same_requests=True, tick_s=1), None),
    "Errs on 30%, with retries": (own(GOOD, Model(fails=0.3), retried=True, tick_s=1), None),
    "4 times slower": (own(GOOD, Model(slowness=4), tick_s=1), None),
}
