"""Searches for a prompt with GEPA, which keeps the proposals that help and chooses which to build
on. It makes no call itself: each goes through our meter, from the thread in which it runs."""

import math
from collections.abc import Callable, Coroutine, Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Any, TypeVar

import anyio
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.core.result import GEPAResult
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.budgets import CapReached, MemoryBudget
from understudy.evaluation.calls.meter import Meter
from understudy.evaluation.calls.models import Models
from understudy.evaluation.tuning.examples import Examples, Grade, TuningExample
from understudy.evaluation.tuning.leaks import find_overlap
from understudy.evaluation.tuning.proposer import CALLERS_PROMPT, Proposer
from understudy.policies.config.services import Upstream
from understudy.policies.routing import Variant

_PART = "system_prompt"
_BATCH = 8
# A batch with no miss brings no proposal, so there must be more batches than proposals.
_BATCHES_PER_PROPOSAL = 5
_PROPOSER_OUTPUT_TOKENS = 4096
# The final test is made with a longer prompt than the first, and its answers may be longer too.
_TEST_COST_FACTOR = 2

ResultT = TypeVar("ResultT")
# Told what is being done, and the dollars spent.
OnStep = Callable[[str, float], None]


class Tuned(Struct, frozen=True, kw_only=True):
    version: int = 1
    model: str
    original: str
    # None unless it did better on the held-out examples.
    prompt: str | None
    learned_from: int
    held_out: int
    # Mean scores on those, from 0 to 1. None where they were not reached.
    before: float | None
    after: float | None
    # The held-out examples on which the best prompt did better and worse than the original.
    better: int
    worse: int
    proposals: int
    # Why each was, for those that were.
    refusals: list[str]
    spent_usd: float
    is_at_cap: bool


class Tuner:
    """Also GEPA's adapter and its logger, whose methods it calls by name."""

    def __init__(
        self,
        examples: Examples,
        variant: Variant,
        proposer: Variant,
        models: Models,
        upstreams: Mapping[str, Upstream],
        budget: MemoryBudget,
    ) -> None:
        self._examples, self._variant, self._budget = examples, variant, budget
        meter = Meter(models, upstreams, budget, max_output_tokens=_PROPOSER_OUTPUT_TOKENS)
        self._proposer = Proposer(meter, upstreams, proposer)
        self._original = variant.system_prompt or CALLERS_PROMPT
        self._graded: dict[tuple[str, str], Grade] = {}
        self._proposals = 0
        self._refusals: list[str] = []
        self._error: Exception | None = None
        self._on_step: OnStep = lambda *_: None

    async def run(self, most_proposals: int, on_step: OnStep) -> Tuned:
        """Raises CatalogError or ConfigError."""
        self._on_step, budget = on_step, self._budget
        shuffled = Random(0).sample(self._examples.all, len(self._examples.all))
        held_out, choosing, learning = shuffled[::3], shuffled[1::3], shuffled[2::3]
        best, before, after = self._original, list[float](), list[float]()
        cap_usd = budget.cap_usd
        try:
            on_step("Scoring the present prompt", 0)
            before = [it.score for it in await self._grade(best, held_out)]
            # The search must leave enough to test its result.
            budget.cap_usd -= _TEST_COST_FACTOR * (budget.settled_usd + budget.reserved_usd)
            best = await anyio.to_thread.run_sync(self._search, learning, choosing, most_proposals)
            budget.cap_usd, budget.reached = cap_usd, None
            if self._error and not isinstance(self._error, CapReached):
                raise self._error
            if best != self._original:
                on_step("Testing the best prompt", budget.settled_usd)
                after = [it.score for it in await self._grade(best, held_out)]
        except CapReached as reached:
            self._error = reached
        gains = [new - old for old, new in zip(before, after, strict=False)]
        return Tuned(
            model=self._variant.name,
            original=self._original,
            prompt=best if math.fsum(gains) > 0 else None,
            learned_from=len(learning) + len(choosing),
            held_out=len(held_out),
            before=fmean(before) if before else None,
            after=fmean(after) if after else None,
            better=sum(gain > 0 for gain in gains),
            worse=sum(gain < 0 for gain in gains),
            proposals=self._proposals,
            refusals=self._refusals,
            spent_usd=budget.settled_usd,
            is_at_cap=self._error is not None,
        )

    def _search(
        self, learning: list[TuningExample], choosing: list[TuningExample], most: int
    ) -> str:
        def is_over(gepa_state: Any) -> bool:
            is_mended = max(gepa_state.program_full_scores_val_set[1:], default=0) >= 1
            has_run_out = self._proposals >= most or gepa_state.i >= most * _BATCHES_PER_PROPOSAL
            return bool(self._error or is_mended or has_run_out)

        adapter: Any = self
        result: GEPAResult[str, int] = optimize(
            {_PART: self._original},
            learning,
            choosing,
            adapter=adapter,
            reflection_minibatch_size=min(_BATCH, len(learning)),
            stop_callbacks=is_over,
            logger=self,
        )
        return result.candidates[result.best_idx][_PART]

    def evaluate(
        self, batch: list[TuningExample], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Grade, str]:
        graded = self._from_thread(lambda: self._grade(candidate[_PART], batch))
        graded = graded or [Grade(example, 0) for example in batch]
        return EvaluationBatch([it.answer for it in graded], [it.score for it in graded], graded)

    def make_reflective_dataset(
        self, candidate: dict[str, str], batch: EvaluationBatch[Grade, str], parts: list[str]
    ) -> dict[str, list[dict[str, Grade]]]:
        worst_first = sorted(batch.trajectories or (), key=lambda it: it.score)
        return {_PART: [{"miss": it} for it in worst_first if it.score < 1]}

    def propose_new_texts(
        self, candidate: dict[str, str], found: dict[str, list[dict[str, Grade]]], parts: list[str]
    ) -> dict[str, str]:
        """With nothing to offer it gives the prompt back, whose scores are already paid for."""
        prompt, misses = candidate[_PART], [it["miss"] for it in found[_PART]]
        return {_PART: self._from_thread(lambda: self._propose(prompt, misses)) or prompt}

    def log(self, message: str) -> None:
        """Its messages quote prompts that may yet be refused."""

    def _from_thread(self, work: Callable[[], Coroutine[Any, Any, ResultT]]) -> ResultT | None:
        """GEPA would swallow some errors and lose its best prompt on others, so they are kept."""
        try:
            return None if self._error else anyio.from_thread.run(work)
        except Exception as error:
            self._error = error
            return None

    async def _grade(self, prompt: str, examples: Sequence[TuningExample]) -> list[Grade]:
        variant = self._variant
        if prompt != self._original:
            variant = replace(variant, system_prompt=prompt)
        if new := [*{it.id: it for it in examples if (prompt, it.id) not in self._graded}.values()]:
            for graded in await self._examples.grade(variant, new):
                self._graded[prompt, graded.example.id] = graded
        return [self._graded[prompt, it.id] for it in examples]

    async def _propose(self, prompt: str, misses: list[Grade]) -> str | None:
        if not (shown := self._proposer.readable(misses)):
            return None
        self._proposals += 1
        self._on_step(f"Trying proposal {self._proposals}", self._budget.settled_usd)
        new = await self._proposer.propose(prompt, shown, len(self._refusals))
        if new is None or new == prompt:
            return None
        texts = {it.id: list(it.texts()) for it in self._examples.all}
        for miss in shown:
            texts[miss.example.id] += [miss.answer, miss.feedback]
        if copied := find_overlap(new, self._original, list(texts.values())):
            objection: str | None = f'it has "{copied}" from an example'
        else:
            objection = await self._proposer.objection(prompt, new, shown)
        self._refusals += [objection] if objection else []
        return None if objection else new
