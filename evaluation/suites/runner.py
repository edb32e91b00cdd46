"""Runs every chosen case against every model, several at a time, and reports."""

from collections.abc import Callable
from itertools import product

import anyio
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.budgets import CapReached, MemoryBudget
from understudy.evaluation.calls.meter import Meter
from understudy.evaluation.calls.models import Models
from understudy.evaluation.scoring.files import write_whole
from understudy.evaluation.scoring.hooks import open_hooks
from understudy.evaluation.statistics.verdict import combine
from understudy.evaluation.suites.baseline import Baseline
from understudy.evaluation.suites.call_log import Call, add_to_run
from understudy.evaluation.suites.calls import Calls, CaseRun, RunResources
from understudy.evaluation.suites.conversation import converse
from understudy.evaluation.suites.plan import RunPlan, checked_requests
from understudy.evaluation.suites.report import (
    CapStop,
    RunReport,
    Source,
    best_two,
    missed_by_all,
    model_report,
)
from understudy.evaluation.suites.resolver import Resolver
from understudy.evaluation.suites.results import CaseResult, score_case
from understudy.evaluation.suites.saved_runs import CaseConversation, conversation_of
from understudy.evaluation.suites.suite import applies_to_no_case
from understudy.policies.errors import ConfigError
from understudy.policies.wire.rendering import Request

# Told how many of how many have been done, and the dollars spent.
Progress = Callable[[int, int, float], None]

_Key = tuple[str, str, int]


class Run(Struct, frozen=True):
    # By variant name, in the order of the cases. Empty if it was stopped.
    results: dict[str, list[CaseResult]]
    calls: list[Call]
    stopped: CapStop | None
    spent_usd: float
    held_usd: float
    # By case.
    conversations: dict[str, list[CaseConversation]]


async def run(
    plan: RunPlan, models: Models | None, progress: Progress, budget: MemoryBudget | None = None
) -> Run:
    """`models` is needed only where the plan allows live calls. Raises ConfigError."""
    suite, settings = plan.suite, plan.suite.settings
    requests = await checked_requests(suite, plan.cases, plan.variants, plan.upstreams)
    budget = budget or MemoryBudget(plan.max_cost_usd or 0)
    limit = settings.max_output_tokens

    def keep(call: Call) -> None:
        if plan.run_file:
            add_to_run(plan.run_file, plan.header, call)

    calls = Calls(
        plan.call_log,
        Meter(models, plan.upstreams, budget, max_output_tokens=limit) if models else None,
        timeout_ms=settings.timeout_ms,
        max_output_tokens=limit,
        keep=keep,
        may_replace=plan.source is Source.LIVE,
    )
    await calls.check_prices(plan.live_variants)
    if plan.live_variants or (settings.resolver and settings.resolver.hook):
        # Models' answers do not belong in the user's next commit.
        write_whole(suite.work_folder / ".gitignore", b"*\n")
    async with open_hooks() as hooks:
        resolver = Resolver(settings.resolver, hooks, suite.work_folder / "cache")
        queue = _CaseQueue(plan, requests, RunResources(calls, hooks, resolver, plan.upstreams))
        async with anyio.create_task_group() as workers:
            for _ in range(plan.concurrency):
                workers.start_soon(
                    queue.take_cases, lambda done: progress(done, queue.size, budget.settled_usd)
                )
        if queue.error:
            raise queue.error
    resolver.save()
    stop = queue.stop()
    results = {} if stop else queue.results_by_variant()
    return Run(
        results,
        calls.made,
        stop,
        budget.settled_usd,
        budget.reserved_usd,
        {} if stop else queue.conversations,
    )


def report_on(
    plan: RunPlan, done: Run, baseline: Baseline | None, *, with_verdict: bool
) -> RunReport:
    report = RunReport(
        run_id=plan.header.run_id,
        suite=plan.suite.name,
        started_at=plan.header.started_at,
        source=plan.source,
        stopped=done.stopped,
        cases=len(plan.cases),
        is_partial=plan.is_partial,
        trials=plan.header.trials,
        spent_usd=done.spent_usd,
        held_usd=done.held_usd,
        run_file=str(plan.run_file) if plan.run_file and plan.run_file.exists() else None,
    )
    if done.stopped:
        return report
    models = [
        model_report(
            plan.suite, variant, done.results[variant.name], baseline, with_verdict=with_verdict
        )
        for variant in plan.variants
    ]
    for name in () if plan.is_partial else models[0].scorecard.scores:
        # Only a hook can get this far, by declining every answer that it was shown.
        if not any(each.scorecard.scores[name].of for each in models):
            raise applies_to_no_case(plan.suite, name)
    best, best_fallback = best_two(models)
    return replace(
        report,
        verdict=combine(each.verdict for each in models if each.verdict) if with_verdict else None,
        baseline_model=baseline.model if baseline else None,
        best=best,
        best_fallback=best_fallback,
        missed_by_all=missed_by_all(models),
        models=models,
    )


class _CaseQueue:
    """After an error or at the cap no case starts, but open calls end: they are paid for."""

    def __init__(self, plan: RunPlan, requests: list[Request], resources: RunResources) -> None:
        self._plan = plan
        self._trials = range(1, plan.header.trials + 1)
        self._requires = plan.suite.answer.requirement()
        # Models take turns, so that each meets the same minutes of the upstream's day.
        self._case_runs = (
            CaseRun(resources, case, request, variant, trial)
            for case, request in zip(plan.cases, requests, strict=True)
            for trial, variant in product(self._trials, plan.variants)
        )
        self._results: dict[_Key, CaseResult] = {}
        self.conversations: dict[str, list[CaseConversation]] = {}
        self._cap: CapReached | None = None
        self.error: ConfigError | None = None
        self.size = len(plan.cases) * len(plan.variants) * plan.header.trials

    async def take_cases(self, on_done: Callable[[int], None]) -> None:
        settings = self._plan.suite.settings
        while not (self.error or self._cap) and (case_run := next(self._case_runs, None)):
            try:
                ending = await converse(case_run, settings.conversation, self._requires)
                result = await score_case(case_run, ending, settings.scorers)
            except CapReached as reached:
                self._cap = reached
            except ConfigError as error:
                self.error = self.error or error
            else:
                self._results[case_run.variant.name, result.case, result.trial] = result
                said = conversation_of(case_run.variant.name, result.trial, ending.transcript)
                self.conversations.setdefault(result.case, []).append(said)
                on_done(len(self._results))

    def stop(self) -> CapStop | None:
        if not self._cap:
            return None
        pairs = list(product(self._plan.variants, self._trials))
        skipped = sum(
            any((variant.name, case.id, trial) not in self._results for variant, trial in pairs)
            for case in self._plan.cases
        )
        return CapStop(skipped, self._cap.cap_usd, self._cap.needed_usd)

    def results_by_variant(self) -> dict[str, list[CaseResult]]:
        pairs = list(product(self._plan.cases, self._trials))
        return {
            variant.name: [self._results[variant.name, case.id, trial] for case, trial in pairs]
            for variant in self._plan.variants
        }
