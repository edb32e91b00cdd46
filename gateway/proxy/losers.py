"""Lets a bounded number of attempts run on after they have lost, to learn what their variants
really take and cost. A plain request is billed in full whether or not it is closed."""

import asyncio
from collections import defaultdict

from understudy.gateway.proxy.attempt import Attempt
from understudy.policies.learning import RouteLearner

_PER_ROUTE = 32
# Of request bodies, in one worker. The least weight bounds the sockets too.
_MAX_BYTES = 64 * 2**20
_LEAST_BYTES = _MAX_BYTES // 256

_Task = asyncio.Task[None]


class Losers:
    def __init__(self) -> None:
        # By route, oldest first.
        self._running: defaultdict[str, list[_Task]] = defaultdict(list)
        self._weights: dict[_Task, int] = {}
        self._size_bytes = 0

    def adopt(self, attempt: Attempt, learner: RouteLearner, size_bytes: int) -> bool:
        """If so, it is no longer the race's to close."""
        running, weight = self._running[learner.route.name], max(size_bytes, _LEAST_BYTES)
        if len(running) >= _PER_ROUTE or self._size_bytes + weight > _MAX_BYTES:
            if len(running) < 2:
                return False
            # The older half may be a very slow model's only chance to be seen finishing. The rest
            # take turns, or a few stalls would keep out every attempt that is merely long.
            self._stop(running[len(running) // 2], running)
            if self._size_bytes + weight > _MAX_BYTES:
                return False
        task = asyncio.create_task(_follow(attempt, learner))
        task.add_done_callback(lambda _: self._release(task, running))
        running.append(task)
        self._weights[task] = weight
        self._size_bytes += weight
        return True

    async def close(self) -> None:
        tasks = list(self._weights)
        for running in self._running.values():
            while running:
                self._stop(running[0], running)
        if tasks:
            await asyncio.wait(tasks)

    def _stop(self, task: _Task, running: list[_Task]) -> None:
        self._release(task, running)
        # One that is cancelled before its first step would never close its attempt.
        task.get_loop().call_soon(task.cancel)

    def _release(self, task: _Task, running: list[_Task]) -> None:
        if task in self._weights:
            self._size_bytes -= self._weights.pop(task)
            running.remove(task)


async def _follow(attempt: Attempt, learner: RouteLearner) -> None:
    route, now = learner.route, asyncio.get_running_loop().time
    limit_ms = route.settings.attempt_timeout_ms or route.settings.deadline_ms
    try:
        stalls_in_ms = learner.limits(attempt).stalled_after_ms - attempt.silent_ms
        if not await attempt.shows_work(min(stalls_in_ms, limit_ms - attempt.call.elapsed_ms())):
            learner.book_stall(attempt)
            if not await attempt.shows_work(limit_ms - attempt.call.elapsed_ms()):
                return
        if not attempt.call.has_ended:
            learner.book_work(attempt, now())
            if learner.needs_usage(attempt):
                await attempt.read_to_end()
        learner.book_loser(attempt, *attempt.so_far(), now())
    finally:
        await attempt.close()
