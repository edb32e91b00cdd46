"""Finds the cheapest model that passes. All that it learns is in ordinary trials, so `gate` and
`promote` read its results, and a second run goes on from the first."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import islice

import anyio
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.budgets import CapReached, MemoryBudget
from understudy.evaluation.calls.models import Models
from understudy.evaluation.gate.ranking import RouteRanking, cost_ratio, rank
from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.gate.review import Reviews
from understudy.evaluation.gate.search import (
    FALLBACK_PAIRS,
    FIRST_PAIRS,
    Contender,
    Prospect,
    cheapest_first,
    fallback_for,
    fewest_pairs,
    is_hopeless,
    next_round,
    risk_shares,
)
from understudy.evaluation.gate.shortlist import Listed, Shortlist, shortlist
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.moves import plan, reconcile
from understudy.evaluation.samples.importing import refuse_moved
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.scoring.judges.quality import quality_judge
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.enrolment import (
    count_searches,
    count_usable,
    enrol,
    join_search,
    open_trial,
)
from understudy.evaluation.trials.pairs import Demand
from understudy.evaluation.trials.rounds import Rounds
from understudy.evaluation.trials.trial import Trial, answer_rule, find_trial, progress
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError

# A list price is trusted until the bills differ from it by this factor, as a model's do when it
# reasons at length. Less could be chance, and would swap the leader back and forth.
_PRICE_SLACK = 1.25
# Fewer than the outages after which a sample is given up.
_MOST_STALLS = 3
_MOST_JUDGED_AT_A_TIME = 100


class ScoutPlan(Struct, frozen=True):
    route: str
    # The most pairs that the route's samples could give.
    samples: int
    # The fewest with which each of the models could pass.
    fewest_pairs: int
    # None with no samples to price.
    shortlist: Shortlist | None = None
    # Those of its models that an earlier run has begun.
    resumed: int = 0
    # The further pairs that they could give, but for the limit on one user's.
    over_user_limit: int = 0
    # The models that would read the pairs, and so get samples too.
    judges: list[str] = []


class ScoutReport(Struct, frozen=True, kw_only=True):
    version: int = 1
    ranking: RouteRanking
    contenders: list[Contender]
    winner: Contender | None
    fallback: Contender | None
    calls: int
    spent_usd: float
    # Set aside for calls whose bill never came.
    held_usd: float
    # What the next calls could have cost, where the cap stopped them.
    needed_usd: float | None
    # Of the cheapest that is neither out nor passed, if it is cheaper than any winner.
    unfinished: GateReport | None


# Told of each round as it begins: all the contenders, those in the round, the calls and dollars.
OnRound = Callable[[Sequence[Contender], Sequence[str], int, float], None]


async def plan_scout(
    store: Store, models: Models, policy: Policy, route_name: str, named: Sequence[str], now: float
) -> ScoutPlan:
    """It reads the catalog, and neither calls a model nor writes to the store."""
    route, usable = policy.routes[route_name], count_usable(store, route_name, now)
    if not usable:
        return ScoutPlan(route_name, 0, fewest_pairs(route.gate, risk_shares(1, 0)[0]))
    refuse_moved(store, policy, route_name, now)
    incumbent = plan(store, policy, only=route_name).standings[route_name].incumbent
    listed = await shortlist(store, models, policy, route_name, incumbent, named, now)
    trials = [
        find_trial(store, route_name, incumbent, route.variant(it.name), answer_rule(route))
        for it in listed.models
    ]
    shares = [it.risk_share for it in trials if it and it.scouted_at is not None]
    since = now - route.gate.verdict_days * DAY_S
    earlier = count_searches(store, route_name, incumbent, since)
    share = min(shares, default=risk_shares(len(trials) or 1, earlier)[-1])
    over = count_usable(store, route_name, now, per_user=math.inf) - usable
    judges = [load_judge(file.path) for file in route.gate.judges]
    for candidate in (route.variant(it.name) for it in listed.models):
        judges += filter(None, [quality_judge(route, policy.upstreams, incumbent, candidate)])
    fewest, readers = fewest_pairs(route.gate, share), sorted({it.variant.model for it in judges})
    return ScoutPlan(route_name, usable, fewest, listed, len(shares), over, readers)


class Scout:
    def __init__(
        self, store: Store, models: Models, policy: Policy, agreed: ScoutPlan, max_cost_usd: float
    ) -> None:
        assert agreed.shortlist
        self._store, self._policy, self._name = store, policy, agreed.route
        self._route = policy.routes[agreed.route]
        self._listed = {it.name: it for it in agreed.shortlist.models}
        self._own = agreed.shortlist.incumbent
        # Of the answers, as for `Listed.usd_at`. None until the incumbent's bills have shown it.
        self._length: float | None = None if self._own.unknown_usd else 0
        # Models that the user named are tried whatever they cost.
        self._must_save = all(it.may_undercut(self._own) for it in self._listed.values())
        self._budget = MemoryBudget(max_cost_usd)
        self._rounds = Rounds(store, models, policy, agreed.route, self._budget)
        self._review = Reviews()
        self._trials: dict[str, Trial] = {}
        self._contenders: dict[str, Contender] = {}

    async def run(self, who: str, on_round: OnRound) -> ScoutReport:
        """Raises ConfigError, CatalogError or StoreError, with the pairs so far stored."""
        # The margins that they are judged by go on the record first.
        reconcile(self._store, self._policy, who=who, now=time.time(), only=self._name)
        self._begin(time.time())
        budget, needed_usd, stalls = self._budget, None, 0
        most_together = len(self._contenders)
        while not needed_usd and (wanted := next_round(contenders := [*self._contenders.values()])):
            wanted = dict(islice(wanted.items(), most_together))
            on_round(contenders, list(wanted), self._rounds.calls, budget.settled_usd)
            before = {name: progress(self._store, self._trials[name]) for name in wanted}
            self._rounds.problem = ""
            try:
                await self._play(wanted)
            except CapReached as reached:
                if len(wanted) > 1:
                    # Fewer at a time set less aside.
                    most_together, budget.reached = len(wanted) // 2, None
                    for name in wanted:
                        self._look_at(name)
                    continue
                needed_usd = reached.needed_usd
            idle = [it for it in wanted if progress(self._store, self._trials[it]) == before[it]]
            stalls = stalls + 1 if self._rounds.problem and len(idle) == len(wanted) else 0
            if stalls >= _MOST_STALLS:
                raise ConfigError(self._rounds.problem)
            if needed_usd or self._rounds.problem:
                idle = []
            elif any(self._rounds.is_held_elsewhere(self._trials[name]) for name in idle):
                await anyio.sleep(0.5)
                idle = []
            for name in wanted:
                self._look_at(name, has_run_out=name in idle)
        return self._report(needed_usd)

    def _begin(self, now: float) -> None:
        store, name, rule = self._store, self._name, answer_rule(self._route)
        incumbent = plan(store, self._policy, only=name).standings[name].incumbent
        newcomers = []
        for listed in self._listed:
            key = name, incumbent, self._route.variant(listed), rule
            if earlier := find_trial(store, *key):
                # This ends it, if it no longer counts.
                self._review(store, self._policy, earlier, now)
            trial = self._trials[listed] = open_trial(store, *key, now, retry_stopped_before=now)
            has_passed = earlier and self._assess(listed).verdict is Verdict.PASS
            if trial.scouted_at is None and not has_passed:
                newcomers.append(listed)
        since = now - self._route.gate.verdict_days * DAY_S
        shares = risk_shares(len(newcomers), count_searches(store, name, incumbent, since))
        for listed, share in zip(newcomers, shares, strict=True):
            join_search(store, [self._trials[listed].id], share, now)
            self._trials[listed] = replace(self._trials[listed], risk_share=share, scouted_at=now)
        self._review = Reviews()
        for listed in self._trials:
            self._look_at(listed)

    async def _play(self, wanted: dict[str, int]) -> None:
        store, policy, demands = self._store, self._policy, []
        for name, count in wanted.items():
            trial = self._trials[name]
            needs = self._review(store, policy, trial, time.time())
            sample_ids = self._rounds.next_samples(trial, count * needs.pairs)
            # A call site's pairs are not spent on a model that may yet prove hopeless on all.
            if not needs.pairs or self._contenders[name].pairs > FALLBACK_PAIRS:
                sample_ids |= needs.sample_ids or frozenset()
                if needs.sample_ids == frozenset():
                    enrol(store, [trial.id], time.time(), further=True)
            demands.append(Demand(trial, takes_any=False, first=sample_ids))
        await self._rounds.replay(demands)
        for demand, count in zip(demands, wanted.values(), strict=True):
            for task in self._review(store, policy, demand.trial, time.time()).judges:
                # A judge that is being tested is paid for its controls until the next review.
                for _ in range(0, 1 if task.controls else count, _MOST_JUDGED_AT_A_TIME):
                    await self._rounds.judge(demand.trial, task, _MOST_JUDGED_AT_A_TIME)

    def _assess(self, name: str) -> GateReport:
        return assess(
            self._store, self._policy, self._name, name, now=time.time(), most_offenders=0
        )

    def _look_at(self, name: str, *, has_run_out: bool = False) -> None:
        report = self._assess(name)
        billed_usd = report.incumbent.cost_per_request_usd
        if self._length is None and billed_usd and report.pairs >= FIRST_PAIRS:
            self._length = min(max(billed_usd - self._own.usual_usd, 0) / self._own.unknown_usd, 1)
            for other in self._contenders.keys() - {name}:
                self._look_at(other)
        ratio, prospect = self._cost_ratio(self._listed[name], report), _prospect(report)
        if prospect is Prospect.OPEN:
            if has_run_out or report.trial_id != self._trials[name].id:
                prospect = Prospect.OUT_OF_SAMPLES
            elif self._must_save and ratio >= 1:
                prospect = Prospect.DROPPED
        lab = self._trials[name].candidate.lab
        needed = report.needed.pairs if report.needed else None
        self._contenders[name] = Contender(name, lab, ratio, report.pairs, prospect, needed)

    def _cost_ratio(self, listed: Listed, report: GateReport) -> float:
        lengths = (0, 1) if self._length is None else (self._length,)
        ratio = min(listed.usd_at(it) / (self._own.usd_at(it) or 1) for it in lengths)
        billed = cost_ratio(report) if report.pairs >= FIRST_PAIRS else None
        is_off = billed and not math.isclose(billed, ratio, rel_tol=1 - 1 / _PRICE_SLACK)
        return billed if billed and is_off else ratio

    def _report(self, needed_usd: float | None) -> ScoutReport:
        contenders = sorted(self._contenders.values(), key=lambda it: it.cost_ratio)
        passed = (it for it in cheapest_first(contenders) if it.prospect is Prospect.PASSED)
        winner = next(passed, None)
        undecided = (Prospect.OPEN, Prospect.OUT_OF_SAMPLES, Prospect.BLOCKED)
        cheaper = contenders[: contenders.index(winner)] if winner else contenders
        unfinished = next((it for it in cheaper if it.prospect in undecided), None)
        tried = [
            it for it in contenders if it.pairs >= FALLBACK_PAIRS or it.prospect is Prospect.PASSED
        ]
        return ScoutReport(
            ranking=rank(self._store, self._policy, self._name, time.time()),
            contenders=contenders,
            winner=winner,
            fallback=fallback_for(winner, tried) if winner else None,
            calls=self._rounds.calls,
            spent_usd=self._budget.settled_usd,
            held_usd=self._budget.reserved_usd,
            needed_usd=needed_usd,
            unfinished=self._assess(unfinished.name) if unfinished else None,
        )


def _prospect(report: GateReport) -> Prospect:
    if report.stop:
        return Prospect.STOPPED
    if report.verdict is not Verdict.INCONCLUSIVE:
        return Prospect.PASSED if report.verdict is Verdict.PASS else Prospect.FAILED
    if is_hopeless(report.checks, report.buckets.waiting if report.buckets else 0):
        return Prospect.DROPPED
    return Prospect.OPEN if report.awaits_pairs else Prospect.BLOCKED
