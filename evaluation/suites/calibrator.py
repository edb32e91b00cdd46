"""Runs judge models over a calibration set, under a spend cap."""

from collections.abc import Mapping, Sequence
from itertools import product

import anyio

from understudy.evaluation.calls.budgets import CapReached, MemoryBudget
from understudy.evaluation.calls.meter import Meter
from understudy.evaluation.calls.models import Models
from understudy.evaluation.scoring.judges.calibration import (
    Calibration,
    Example,
    calibrate_model,
    lacks_middle_cases,
    rejected_by_all,
)
from understudy.evaluation.scoring.judges.judge import CALL_TIMEOUT_MS, Judge
from understudy.evaluation.scoring.judges.verdicts import Judgement, ask_judge
from understudy.evaluation.suites.call_log import Slot
from understudy.evaluation.suites.calls import Calls, rendered
from understudy.policies.answers import Answer
from understudy.policies.config.services import Upstream
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire import CHAT
from understudy.policies.wire.rendering import Request

_CONCURRENCY = 8


async def run_calibration(
    judges: Sequence[Judge],
    examples: Sequence[Example],
    models: Models,
    upstreams: Mapping[str, Upstream],
    max_cost_usd: float,
) -> Calibration:
    """`judges` are one judge on several models. Raises ConfigError."""
    first, budget = judges[0], MemoryBudget(max_cost_usd)
    limit = first.settings.max_output_tokens
    calls = Calls(
        None,
        Meter(models, upstreams, budget, max_output_tokens=limit),
        timeout_ms=CALL_TIMEOUT_MS,
        max_output_tokens=limit,
        keep=lambda _: None,
        may_replace=True,
    )
    await calls.check_prices(judge.variant for judge in judges)
    done = await _judge_all(judges, examples, calls, upstreams)
    skipped = sum(any((j.variant.name, e.id) not in done for j in judges) for e in examples)
    scored = [
        calibrate_model(
            judge,
            examples,
            [done[judge.variant.name, example.id] for example in examples],
            sum(call.cost_usd for call in calls.made if call.slot.variant == judge.variant.name),
        )
        for judge in (() if skipped else judges)
    ]
    return Calibration(
        judge=str(first.path),
        examples=len(examples),
        min_score=first.settings.min_score,
        min_examples=first.settings.min_examples,
        models=scored,
        skipped=skipped,
        rejected_by_all=list(rejected_by_all(scored)),
        lacks_middle_cases=lacks_middle_cases(first, examples),
        spent_usd=budget.settled_usd,
    )


async def _judge_all(
    judges: Sequence[Judge],
    examples: Sequence[Example],
    calls: Calls,
    upstreams: Mapping[str, Upstream],
) -> dict[tuple[str, str], Judgement]:
    """By model and example. At the cap nothing more starts."""
    waiting = product(examples, judges)
    done: dict[tuple[str, str], Judgement] = {}
    stops: list[Exception] = []

    async def judge_one(example: Example, judge: Judge) -> None:
        variant = judge.variant
        slot = Slot(example.id, variant.name, trial=1, speaker="judge", step=0)

        async def call(question: JsonObject) -> Answer:
            body = rendered(Request(CHAT, question), variant, upstreams)
            return (await calls.call(slot, variant.upstream, CHAT, body, keeps_turns=False)).answer

        done[variant.name, example.id] = await ask_judge(judge, example.subject, call)

    async def work() -> None:
        while not stops and (task := next(waiting, None)):
            try:
                await judge_one(*task)
            except (CapReached, ConfigError) as stop:
                stops.append(stop)

    async with anyio.create_task_group() as workers:
        for _ in range(_CONCURRENCY):
            workers.start_soon(work)
    if error := next((stop for stop in stops if isinstance(stop, ConfigError)), None):
        raise error
    return done
