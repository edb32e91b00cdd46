"""Whole trials under the gate's default checks, with no store. `simulate_gate` prints their rows.

Each request is a sample. As in the evaluator, every sample is scored while a check on the whole
route is open, and after that only those that `sites` asks for.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from tests.bench import simulate_judges as judges
from tests.support.trials import NEW, OLD, policy_of
from understudy.evaluation.gate.checks import run_pair_checks
from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.samples.sites import sample_signature
from understudy.evaluation.statistics.paired import (
    compare_differences,
    compare_latency,
    compare_rates,
)
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.store.tables import SCORED, WAITING
from understudy.evaluation.trials.marks import Mark, MarkState
from understudy.evaluation.trials.placed import Placed
from understudy.evaluation.trials.trial import Pair, Side
from understudy.policies.answers import Outcome
from understudy.policies.wire import CHAT

POLICY = policy_of()
ROUTE = POLICY.routes["books"]
GATE, VARIANTS = ROUTE.gate, (ROUTE.variant(OLD), ROUTE.variant(NEW))
REQUESTS = 3000
FAILURE_RATE, EMPTY_RATE = 0.01, 0.02


class Traffic(NamedTuple):
    # With none, the two models give the same answers.
    judge: tuple | None = None
    # Each call site's share of the requests, in any unit.
    shares: tuple[float, ...] = (1,)
    # How often the candidate is blank on the last site.
    broken: float = 0


class Ending(NamedTuple):
    verdict: Verdict
    pairs: float
    requests: float
    failed_on_sites: bool


@dataclass(frozen=True)
class SimulatedEvidence(Evidence):
    samples: list[Placed]
    marks: dict[int, Mark]

    def placed(self):
        return self.samples

    def marks_by(self, judge):
        return self.marks

    def votes_on(self, judge):
        return []


def draw_answers(rng, empty_rate, size):
    """Which requests failed, which were empty, and each one's latency (NaN if it failed)."""
    failed = rng.random(size) < FAILURE_RATE
    latency_ms = np.where(failed, np.nan, rng.lognormal(math.log(2000), 0.7, size))
    return failed, (rng.random(size) < empty_rate) & ~failed, latency_ms


@cache
def signature_of(site):
    prompt = f"You work for a shop. You handle the task {ascii_lowercase[site] * 3}."
    return sample_signature(CHAT, CHAT.question(prompt, "Hello"), None)


class Trial:
    def __init__(self, rng, traffic):
        shares = np.array(traffic.shares) / sum(traffic.shares)
        self.sites = rng.choice(len(shares), REQUESTS, p=shares)
        blank = np.where(self.sites == len(shares) - 1, traffic.broken, 0)
        self.candidate = draw_answers(rng, np.maximum(blank, EMPTY_RATE), REQUESTS)
        self.incumbent = draw_answers(rng, EMPTY_RATE, REQUESTS)
        self.answered = ~np.any([*self.candidate[:2], *self.incumbent[:2]], axis=0)
        self.judge = judge = traffic.judge
        self.differences = judges.verdicts(rng, judge, 0, REQUESTS) if judge else np.zeros(REQUESTS)
        self.controls = iter(judges.trust(rng, judge)[1] if judge else ())
        self.samples, self.marks, self.in_turn = [], {}, []

    def run(self):
        arrived, takes_any = self._earliest_pass(), True
        while arrived <= REQUESTS:
            self.samples += map(self._sample, range(len(self.samples), arrived))
            for at in range(len(self.in_turn), arrived if takes_any else 0):
                self._score(at)
            findings = self._look()
            while wanted := findings["sites"].wanted_samples:
                for at in wanted:
                    self._score(at)
                findings = self._look()
            verdict = combine(each.check.verdict for each in findings.values())
            if verdict is not Verdict.INCONCLUSIVE:
                pairs = sum(bool(each.pair) for each in self.samples)
                return Ending(verdict, pairs, arrived, findings["sites"].check.verdict == "fail")
            takes_any = any(
                it.check.verdict != "pass" for n, it in findings.items() if n != "sites"
            )
            arrived += judges.LOOK_EVERY if takes_any else arrived // 10
        return Ending(Verdict.INCONCLUSIVE, math.inf, math.inf, False)

    def _earliest_pass(self):
        """There is no pass before each check has passed once, and a fail is final. So the looks
        before this can be spared."""
        failed, empty, latency_ms = zip(self.candidate, self.incumbent, strict=True)
        plain, confidence = np.zeros(REQUESTS, dtype=bool), GATE.confidence
        checks = [
            compare_rates(*empty, GATE.empty_margin_points / 100, confidence),
            compare_rates(*failed, GATE.failure_margin_points / 100, confidence),
            compare_latency(
                *latency_ms, plain, GATE.slow_margin_points / 100, confidence
            ).comparison,
        ]
        judged = compare_differences(self.differences[self.answered], judges.MARGIN, confidence)
        judged_at = np.flatnonzero(self.answered)[(judged.first_passed_at or 0) - 1] + 1
        return max(int(judged_at), *(check.first_passed_at or REQUESTS for check in checks))

    def _sample(self, at, pair=None):
        state = SCORED if pair else WAITING
        return Placed(at, signature_of(self.sites[at]), pair, state, str(at), None)

    def _score(self, at):
        if self.samples[at].pair:
            return
        sides = (_side(*(it[at] for it in side)) for side in (self.incumbent, self.candidate))
        self.samples[at] = self._sample(at, Pair(at, at, at, False, *sides, not self.judge))
        if self.judge and self.answered[at]:
            control, caught = next(self.controls, (None, None))
            self.marks[at] = Mark(MarkState.JUDGED, self.differences[at], "", 0, control, caught)

    def _look(self):
        self.in_turn = list(takewhile(bool, (each.pair for each in self.samples)))
        given = *VARIANTS, None, self.in_turn, self.samples, self.marks
        findings = run_pair_checks(SimulatedEvidence(None, "books", POLICY, *given))
        return {each.check.name: each for each in findings}


def _side(failed, empty, latency_ms):
    outcome = Outcome.ERROR if failed else Outcome.EMPTY if empty else Outcome.OK
    return Side(outcome, 0 if failed else latency_ms)


def run_trial(rng, traffic):
    return Trial(rng, traffic).run()
