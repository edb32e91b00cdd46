"""The evaluator's shadow work: replays and judges for each route."""

from collections.abc import Callable

import anyio

from understudy.evaluation.judges.loop import JudgeLoop
from understudy.evaluation.judges.pairs import PairJudging
from understudy.evaluation.models import Models
from understudy.evaluation.shadow.pacing import Intervals
from understudy.evaluation.shadow.replay import Replayer
from understudy.evaluation.shadow.route_loop import IsSettled, PairScored, RouteLoop
from understudy.evaluation.store.database import Store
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
    loops: dict[str, RouteLoop] = {}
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
                        loops[name] = RouteLoop(store, name, on_pair, is_settled, intervals)
                        judges[name] = JudgeLoop(store, name, on_pair, intervals)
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
