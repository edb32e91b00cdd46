"""Seeded rollouts through the watch's own state, with rescues and the time that requests take.

    python -m tests.bench.simulate_rollouts

It prints the table in docs/rollouts.md. There is no store, hedge or breaker in it.
"""

import argparse
import math
import statistics
from dataclasses import dataclass
from operator import attrgetter
from random import Random

from tests.support.traffic import NEW, OLD
from understudy.evaluation.live.observations import Observation, VariantResult
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.statistics.summaries import percentile
from understudy.policies.config.route import Route
from understudy.policies.ledger import transitions
from understudy.policies.ledger.standing import standing_of

ROUTE = Route(primary=OLD.name)
ADOPTED = transitions.adopt(OLD, now=0)
HISTORY = 300
BEGAN_AT = 1000.0
# The chance of an empty answer, and of a failure.
GOOD, VAGUE, SILENT = (0.02, 0.01), (0.24, 0.01), (1, 0)


@dataclass
class Rollout:
    usual: tuple[float, float]
    old: tuple[float, float]
    new: tuple[float, float]
    percent: int = 100
    requests: int = 2000
    per_s: float = 5
    median_s: float = 0.1
    # The time that an empty answer takes, as a share of a full one's.
    empty_speed: float = 1
    # The two are empty on the same requests, as far as their rates allow.
    same_requests: bool = False
    # A failure is an error that gets one retry, and not a timeout.
    retried: bool = False
    tick_s: float = 0.2

    def requests_to_blame(self, seed):
        """How many the new variant had been assigned by then, open ones included."""
        random, state = Random(seed), RouteState()
        history = [self._request(random, at, OLD, self.usual) for at in range(HISTORY)]
        state.absorb(history, standing_of(ADOPTED, "books", ROUTE), ROUTE)
        steps = tuple(sorted({self.percent, 100}))
        ledger, _ = transitions.begin_rollout(ADOPTED, NEW, steps, BEGAN_AT)
        standing = standing_of(ledger, "books", ROUTE)
        state.follow(standing, ROUTE, BEGAN_AT)
        now, sent, assigned, waiting = BEGAN_AT, 0, 0, []
        while sent < self.requests or waiting:
            now += self.tick_s
            while sent < self.requests and (at := BEGAN_AT + sent / self.per_s) <= now:
                is_new = random.random() * 100 < self.percent
                side = (NEW, self.new) if is_new else (OLD, self.old)
                waiting.append(self._request(random, at, *side))
                sent, assigned = sent + 1, assigned + is_new
            ended = [it for it in waiting if it.at + it.latency_ms / 1000 <= now]
            settled_by, likely_by = now - state.settle_s, now - state.halfway_s
            taken = [it for it in ended if it.at <= settled_by]
            state.absorb(taken, standing, ROUTE)
            young = [it for it in ended if settled_by < it.at <= likely_by]
            state.look_ahead(young, standing, ROUTE)
            if state.guardings[NEW.fingerprint].blamed:
                return assigned
            gone = set(map(attrgetter("at"), taken))
            waiting = [it for it in waiting if it.at not in gone]
        return math.inf

    def _request(self, random, at, variant, chances):
        hardness = random.random()
        own = self._attempt(random, variant, chances, hardness)
        if own.failed and self.retried:
            own = self._attempt(random, variant, chances, hardness)
            own.failed = True
        attempts = [own]
        if variant is NEW and own.empty is not False:
            attempts.append(self._attempt(random, OLD, self.old, hardness))
        latency_ms = sum(it.wait_ms or 0 for it in attempts)
        served_by = attempts[-1].fingerprint if latency_ms else None
        return Observation("", at, False, None, str(at), latency_ms, served_by, own, attempts[1:])

    def _attempt(self, random, variant, chances, hardness):
        if random.random() < chances[1]:
            return VariantResult(variant.fingerprint, failed=True)
        empty = (hardness if self.same_requests else random.random()) < chances[0]
        wait_ms = self.median_s * 1000 * random.lognormvariate(0, 0.7)
        wait_ms *= self.empty_speed if empty else 1
        return VariantResult(variant.fingerprint, False, empty, wait_ms)


def shared(usual, both, **how):
    return Rollout(usual, both, both, **{"tick_s": 10} | how)


def own(usual, new, **how):
    return Rollout(usual, usual, new, **how)


SLOW = {"median_s": 7}
QUICK_EMPTIES = {**SLOW, "empty_speed": 0.05}
ROWS = {
    "Both 24% empty, as usual": shared(VAGUE, VAGUE),
    "The same, 7 s, quick empties, first 300": shared(
        VAGUE, VAGUE, **QUICK_EMPTIES, requests=300, tick_s=1
    ),
    "The same, 7 s, one burst of 1,000": shared(
        VAGUE, VAGUE, **SLOW, requests=1000, per_s=1000, tick_s=4
    ),
    "Both time out on 30%": shared(GOOD, (0.02, 0.3)),
    "Both time out on 50%": shared(GOOD, (0.02, 0.5)),
    "Both err on 30%, with retries": shared(GOOD, (0.02, 0.3), retried=True),
    "Both err on 50%, with retries": shared(GOOD, (0.02, 0.5), retried=True),
    "Both go from 24% to 60% empty": shared(VAGUE, (0.6, 0.01)),
    "The same, on the same requests": shared(VAGUE, (0.6, 0.01), same_requests=True),
    "Both go from 24% to 45% empty": shared(VAGUE, (0.45, 0.01)),
    "It alone errs on 30%, with retries": own(GOOD, (0.02, 0.3), retried=True),
    "It alone is 30% empty, against 2%": own(GOOD, (0.3, 0.01)),
    "It alone is 60% empty, against 24%": own(VAGUE, (0.6, 0.01), same_requests=True),
    "Always empty, against 2%": own(GOOD, SILENT),
    "Always empty, against 24%": own(VAGUE, SILENT),
    "Always empty, against 2%, 7 s": own(GOOD, SILENT, **SLOW),
    "Always empty, against 24%, 7 s": own(VAGUE, SILENT, **SLOW),
    "Always empty, against 2%, 7 s, at 10%": own(GOOD, SILENT, **SLOW, percent=10),
    "Always empty, against 24%, 7 s, at 10%": own(VAGUE, SILENT, **SLOW, percent=10),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="runs a row (default: 200)")
    runs = parser.parse_args().runs
    print(f"{'Case':<42}{'% blamed':>9}{'median':>8}{'p99':>6}")
    for case, rollout in ROWS.items():
        counts = [rollout.requests_to_blame(seed) for seed in range(runs)]
        blamed = 100 * statistics.fmean(count < math.inf for count in counts)
        median, p99 = percentile(counts, 50), percentile(counts, 99)
        print(f"{case:<42}{blamed:>9.1f}{median:>8g}{p99:>6g}", flush=True)


if __name__ == "__main__":
    main()
