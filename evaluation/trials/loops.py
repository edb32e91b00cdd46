"""Keeps a replay loop and a judge loop running for each route that has `shadow`."""

import math
import time
from collections.abc import Callable
from functools import partial

import anyio
import structlog
from anyio import to_thread
from msgspec.structs import replace

from understudy.evaluation.calls.meter import Metered
from understudy.evaluation.calls.models import Models
from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.ledger.storage import read_standing
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.loop import StoreLoop
from understudy.evaluation.trials.judging import PairJudging
from understudy.evaluation.trials.marks import (
    JudgeQueue,
    JudgeTask,
    LeasedPair,
    Mark,
    Marked,
    MarkState,
    Review,
)
from understudy.evaluation.trials.replay import Replay, Replayer
from understudy.evaluation.trials.replay_loop import PairScored, ReplayLoop
from understudy.evaluation.trials.trial import Side, current_trials
from understudy.policies.answers import Usage, classify
from understudy.policies.config.policy import Policy

_USUAL_INTERVALS = Intervals()
_ROUTES_AT_FULL_PACE = 10


log = structlog.get_logger()

_Work = tuple[JudgeTask, JudgeQueue]


async def run_shadow(
    store: Store,
    models: Models,
    current_policy: Callable[[], Policy],
    on_pair: Callable[[PairScored], None],
    *,
    review: Review,
    intervals: Intervals = _USUAL_INTERVALS,
) -> None:
    """Runs until cancelled, then stores what it has finished and gives back the rest."""
    loops: dict[str, ReplayLoop] = {}
    judges: dict[str, JudgeLoop] = {}
    known = Policy(routes={})
    async with anyio.create_task_group() as tasks:
        while True:
            policy = current_policy()
            for name in {*known.routes, *policy.routes} if policy is not known else ():
                route = policy.routes.get(name)
                if route == known.routes.get(name) and policy.upstreams == known.upstreams:
                    continue
                if route and route.shadow:
                    if name not in loops:
                        paced = _paced(intervals, policy)
                        loops[name] = ReplayLoop(store, name, on_pair, review, paced)
                        judges[name] = JudgeLoop(store, name, on_pair, review, paced)
                        tasks.start_soon(loops[name].run)
                        tasks.start_soon(judges[name].run)
                    replayer, judging = _equip(store, models, policy, name, intervals)
                    loops[name].configure(replayer)
                    judges[name].configure(judging)
                elif name in loops:
                    loops[name].configure(None)
                    judges[name].configure(None)
            known = policy
            await anyio.sleep(intervals.poll_s)


def _paced(intervals: Intervals, policy: Policy) -> Intervals:
    """Among many routes, each looks for work less often."""
    crowding = sum(bool(route.shadow) for route in policy.routes.values()) / _ROUTES_AT_FULL_PACE
    poll_s = min(intervals.poll_s * crowding, intervals.lease_s / 5)
    return replace(intervals, poll_s=max(intervals.poll_s, poll_s))


def _equip(
    store: Store, models: Models, policy: Policy, name: str, intervals: Intervals
) -> tuple[Replayer | None, PairJudging | None]:
    gate = policy.routes[name].gate
    try:
        replayer = Replayer(store, models, policy, name, intervals)
        judging = PairJudging(store, models, policy, name, intervals)
    except Exception:
        # The other routes keep their trials, and this process its guards.
        log.exception("chore_crashed", work="shadow", route=name)
        return None, None
    return replayer, judging if gate.judges or gate.quality != "off" else None


class JudgeLoop:
    """Judging follows replaying and is no part of it, so a judge that is new or changed starts on
    the answers that are already kept, and no replay is paid for twice."""

    def __init__(
        self,
        store: Store,
        name: str,
        on_pair: Callable[[PairScored], None],
        review: Review,
        intervals: Intervals,
    ) -> None:
        self._store = store
        self._name = name
        self._on_pair = on_pair
        self._review = review
        self._intervals = intervals
        self._judging: PairJudging | None = None
        self._reviewed: PairJudging | None = None
        self._work: list[_Work] = []
        self._review_at = -math.inf

    def configure(self, judging: PairJudging | None) -> None:
        self._judging = judging

    async def run(self) -> None:
        loop, poll_s = StoreLoop("judging", self._step, route=self._name), self._intervals.poll_s
        await loop.repeat(poll_s, failing_s=4 * poll_s)

    async def _step(self) -> bool:
        if not (judging := self._judging):
            return False
        if (began := time.monotonic()) >= self._review_at or judging is not self._reviewed:
            self._reviewed = judging
            self._work = await to_thread.run_sync(self._find_work, judging.policy)
            self._review_at = self._intervals.next_review_at(began, time.monotonic())
        was_busy = False
        for task, queue in self._work:
            if allowed := judging.pace.allowed(judging.shadow.concurrency, time.monotonic()):
                take = partial(queue.take, allowed, time.time(), with_others=bool(task.controls))
                taken = await to_thread.run_sync(take)
                if taken:
                    was_busy = True
                    await self._judge(judging, (task, queue), taken)
        return was_busy

    def _find_work(self, policy: Policy) -> list[_Work]:
        store, route = self._store, policy.routes[self._name]
        standing = read_standing(store, self._name, route)
        trials = current_trials(store, self._name, route, standing) if standing else []
        return [
            (task, JudgeQueue(store, trial, task.name, task.judge.fingerprint))
            for _, trial in trials
            if trial and not trial.stop
            for task in self._review(store, policy, trial, time.time()).judges
        ]

    async def _judge(self, judging: PairJudging, work: _Work, taken: list[LeasedPair]) -> None:
        task, queue = work
        results = {claim.position: Marked(claim, Mark(MarkState.WAITING)) for claim in taken}
        made: list[Metered] = []

        async def mark(claim: LeasedPair) -> None:
            try:
                results[claim.position] = await judging.mark(task, claim, made)
            except Exception as error:
                # Cancelling the other pairs would forfeit their reservations.
                cause = type(error).__name__
                log.error("judging_failed", route=self._name, error=cause)
                problem = f"Judging fails inside Understudy with {cause}."
                results[claim.position] = Marked(claim, Mark(MarkState.WAITING, problem=problem))
                judging.pace.set_back(time.monotonic())

        try:
            async with anyio.create_task_group() as group:
                for claim in taken:
                    group.start_soon(mark, claim)
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(queue.settle, list(results.values()))
        if made:
            calls = tuple(Replay(task.name, _side(each)) for each in made)
            self._on_pair(PairScored(self._name, calls, pairs=0))


def _side(metered: Metered) -> Side:
    """A judge's call, as the metrics count it."""
    answer = metered.reply.answer
    usage = answer.usage or Usage(0, 0, None)
    return Side(
        classify(answer, wants_json=True, requires=None),
        metered.reply.latency_ms,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cost_usd=metered.cost_usd,
    )
