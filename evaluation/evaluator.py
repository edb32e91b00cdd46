"""The evaluator's shadow work: replays and judges for each route."""

from collections.abc import Callable

import anyio

from understudy.evaluation.calls.models import Models
from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.gate.review import judges_needed
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.judge_loop import JudgeLoop
from understudy.evaluation.trials.judging import PairJudging
from understudy.evaluation.trials.replay import Replayer
from understudy.evaluation.trials.replay_loop import IsSettled, PairScored, ReplayLoop
from understudy.policies.config.policy import Policy

_USUAL_INTERVALS = Intervals()


async def run_shadow(
    store: Store,
    models: Models,
    current_policy: Callable[[], Policy],
    on_pair: Callable[[PairScored], None],
    *,
    is_settled: IsSettled,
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
                        loops[name] = ReplayLoop(store, name, on_pair, is_settled, intervals)
                        judges[name] = JudgeLoop(store, name, on_pair, judges_needed, intervals)
                        tasks.start_soon(loops[name].run)
                        tasks.start_soon(judges[name].run)
                    loops[name].configure(Replayer(store, models, policy, name, intervals))
                    judging = PairJudging(store, models, policy, name, intervals)
                    judges[name].configure(judging if route.gate.judges else None)
                elif name in loops:
                    loops[name].configure(None)
                    judges[name].configure(None)
            known = policy
            await anyio.sleep(intervals.poll_s)
