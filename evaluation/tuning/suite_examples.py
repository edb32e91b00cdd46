"""A suite's cases, run and scored as `eval` does."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from understudy.evaluation.calls.budgets import CapReached, MemoryBudget
from understudy.evaluation.calls.models import Models
from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.suites.plan import RunPlan, checked_requests
from understudy.evaluation.suites.results import CaseResult
from understudy.evaluation.suites.runner import run
from understudy.evaluation.tuning.examples import Grade, TuningExample
from understudy.policies.routing import Variant

_MOST_CASES = 300


class SuiteExamples:
    def __init__(self, plan: RunPlan, models: Models, budget: MemoryBudget) -> None:
        self._plan, self._models, self._budget = plan, models, budget
        self._cases = {case.id: case for case in plan.cases}
        self.all: list[TuningExample] = []

    async def load(self) -> None:
        plan = self._plan
        cases = Random(0).sample(plan.cases, min(len(plan.cases), _MOST_CASES))
        requests = await checked_requests(plan.suite, cases, plan.variants, plan.upstreams)
        self.all = [TuningExample(c.id, r, c.fields) for c, r in zip(cases, requests, strict=True)]

    async def grade(self, variant: Variant, examples: Sequence[TuningExample]) -> list[Grade]:
        cases = [self._cases[it.id] for it in examples]
        plan = replace(self._plan, cases=cases, variants=[variant], run_file=None)
        done = await run(plan, self._models, lambda *_: None, self._budget)
        if done.stopped:
            raise CapReached(done.stopped.needed_usd, done.stopped.cap_usd)
        return list(map(_graded, examples, done.results[variant.name]))


def _graded(example: TuningExample, result: CaseResult) -> Grade:
    unpassed = (ScoreStatus.MISSED, ScoreStatus.ERROR)
    notes = [f"{name}: {it.note}" for name, it in result.scores.items() if it.status in unpassed]
    feedback = result.problem or "\n".join(notes)
    return Grade(example, float(result.status not in unpassed), result.answer, feedback)
