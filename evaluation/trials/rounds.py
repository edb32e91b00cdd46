"""Scores a chosen number of a trial's pairs, for a command that someone is waiting on.

The evaluator's loops run ahead of the gate, and would spend on a hopeless model until its next
review. This takes from the same queues, so the two can work on one trial at once.
"""

import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

import anyio
import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from understudy.evaluation.calls.budgets import CapReached, MemoryBudget
from understudy.evaluation.calls.meter import Metered
from understudy.evaluation.calls.models import Models
from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    SCORED,
    WAITING,
    judgements,
    pair_answers,
    pairs,
    samples,
    trials,
)
from understudy.evaluation.trials.caller import RouteCaller
from understudy.evaluation.trials.enrolment import enrol
from understudy.evaluation.trials.judging import PairJudging
from understudy.evaluation.trials.marks import (
    JudgeQueue,
    JudgeTask,
    LeasedPair,
    Mark,
    Marked,
    MarkState,
)
from understudy.evaluation.trials.pairs import Demand, LeasedSample, PairQueue, put_back
from understudy.evaluation.trials.replay import Replay, Replayer
from understudy.evaluation.trials.trial import Pair, Side, Trial
from understudy.policies.answers import Answer
from understudy.policies.config.policy import Policy
from understudy.policies.config.trials import ShadowSettings
from understudy.policies.errors import ConfigError

# An older replay of the incumbent met another hour's load, and is no control for latency.
_SHARED_FOR_S = 3600
_LONGEST_PAUSE_S = 120
_USUAL_SHADOW = ShadowSettings(max_usd_per_day=1, concurrency=8)

JobT = TypeVar("JobT")


def without_daily_cap(policy: Policy, route_name: str) -> Policy:
    """For callers that have a budget of their own, on a route that may have no `shadow`."""
    route = policy.routes[route_name]
    shadow = (route.shadow or _USUAL_SHADOW).model_copy(update={"max_usd_per_day": math.inf})
    routes = {route_name: route.model_copy(update={"shadow": shadow})}
    return policy.model_copy(update={"routes": routes})


class Rounds:
    """Its methods raise CapReached, CatalogError, ConfigError or StoreError, having stored all
    that was paid for."""

    def __init__(
        self, store: Store, models: Models, policy: Policy, route_name: str, budget: MemoryBudget
    ) -> None:
        self._store, self._budget = store, budget
        self._intervals = intervals = Intervals()
        given = store, models, without_daily_cap(policy, route_name), route_name, intervals, budget
        self._replayer, self._judging = Replayer(*given), PairJudging(*given)
        self._queue = PairQueue(store, route_name, uuid.uuid4().hex, intervals.lease_s)
        self.calls = 0
        # Why the latest work had to be put back, if any had to.
        self.problem = ""

    def next_samples(self, trial: Trial, count: int) -> frozenset[int]:
        """The first that wait, which the gate will read next."""
        now = time.time()
        waits = (pairs.c.trial_id == trial.id) & (pairs.c.state == WAITING)
        expired = sa.exists().where(samples.c.id == pairs.c.sample_id, samples.c.expires_at <= now)
        first = sa.select(pairs.c.sample_id).where(waits, ~pairs.c.is_for_site)
        enrol(self._store, [trial.id], now)
        with self._store.write(lock=PAIRS_LOCK) as db:
            # No evaluator may be running to erase them, and each would hide all behind it.
            db.execute(pairs.update().where(waits, expired).values(state=SkipReason.ERASED.value))
            return frozenset(db.scalars(first.order_by(pairs.c.position).limit(count)))

    def is_held_elsewhere(self, trial: Trial) -> bool:
        """By an evaluator, or by a run that was killed and whose leases have yet to end."""
        held = (
            sa.exists().where(it.c.trial_id == trial.id, it.c.leased_until > time.time())
            for it in (pairs, judgements)
        )
        with self._store.read() as db:
            return bool(db.scalar(sa.select(sa.or_(*held))))

    async def replay(self, demands: Sequence[Demand]) -> None:
        wanted = {sample_id for demand in demands for sample_id in demand.first}
        jobs = self._queue.claim(demands, len(wanted), time.time()) if wanted else []
        settled = {job.sample_id: put_back(job) for job in jobs}
        replays: list[Replay] = []

        async def play(job: LeasedSample) -> None:
            job = replace(job, incumbent=self._earlier_replay(job))
            settled[job.sample_id] = await self._replayer.replay(job, replays)
            if any(each.ruling.state == WAITING for each in settled[job.sample_id]):
                self.problem = "Replays get no answer. Check the key, its credit and the network."

        async def renew() -> None:
            while True:
                await anyio.sleep(self._intervals.lease_s / 4)
                self._queue.renew(settled, time.time())

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(renew)
                error = await at_pace(self._replayer, play, self._until_a_problem(jobs))
                group.cancel_scope.cancel()
        finally:
            self.calls += len(replays)
            self._queue.settle([it for each in settled.values() for it in each], time.time())
        if error:
            raise error

    async def judge(self, trial: Trial, task: JudgeTask, count: int) -> None:
        queue = JudgeQueue(self._store, trial, task.name, task.judge.fingerprint)
        taken = queue.take(count, time.time(), with_others=bool(task.controls))
        marked = {claim.position: Marked(claim, Mark(MarkState.WAITING)) for claim in taken}
        made: list[Metered] = []

        async def mark(claim: LeasedPair) -> None:
            result = await self._judging.mark(task, claim, made)
            if result.mark.state is MarkState.WAITING:
                if self._budget.reached:
                    raise self._budget.reached
                judge = task.judge.variant.model
                self.problem = f"The judge {judge} gives no verdict. {result.mark.problem}"
            marked[claim.position] = result

        try:
            error = await at_pace(self._judging, mark, self._until_a_problem(taken))
        finally:
            self.calls += len(made)
            queue.settle(list(marked.values()))
        if error:
            raise error

    def _until_a_problem(self, jobs: Iterable[JobT]) -> Iterator[JobT]:
        """Each further try would only double the pause."""
        return takewhile(lambda _: not self.problem, jobs)

    def _earlier_replay(self, job: LeasedSample) -> tuple[Side, Answer] | None:
        """The incumbent's first of the last hour, whatever came of it."""
        trial = job.trials[0]
        its_answers = (pair_answers.c.trial_id == pairs.c.trial_id) & (
            pair_answers.c.sample_id == pairs.c.sample_id
        )
        query = (
            sa.select(pairs.c.scores, pair_answers.c.answers)
            .join(pair_answers, its_answers)
            .join(trials, trials.c.id == pairs.c.trial_id)
            .where(pairs.c.sample_id == job.sample_id, pairs.c.state == SCORED)
            .where(trials.c.incumbent_fingerprint == trial.incumbent.fingerprint)
            .where(trials.c.rule == trial.rule, trials.c.ended_at.is_(None))
        )
        with self._store.read() as db:
            found = [
                (msgspec.msgpack.decode(it, type=Pair), both) for it, both in db.execute(query)
            ]
        # A shared replay is stored again with each pair, and would pass for new.
        first = min(found, key=lambda each: each[0].scored_at, default=None)
        if not first or first[0].scored_at < time.time() - _SHARED_FOR_S:
            return None
        return first[0].incumbent, msgspec.json.decode(first[1], type=tuple[Answer, Answer])[0]


async def at_pace(
    caller: RouteCaller, work: Callable[[JobT], Awaitable[None]], jobs: Iterable[JobT]
) -> Exception | None:
    """At the caller's pace. After an error none starts, but open calls end: they are paid for."""
    errors: list[Exception] = []
    waiting = iter(jobs)

    async def take() -> None:
        try:
            for job in waiting:
                with anyio.fail_after(_LONGEST_PAUSE_S):
                    while not (errors or caller.pace.allowed(1, time.monotonic())):
                        await anyio.sleep(0.05)
                if errors:
                    return
                await work(job)
        except TimeoutError:
            errors.append(ConfigError("The upstream asks for a long pause. Try again later."))
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(caller.pace.allowed(caller.shadow.concurrency, time.monotonic()) or 1):
            group.start_soon(take)
    return min(errors, key=lambda it: isinstance(it, CapReached), default=None)
