"""What a handler is given, and the queue that it runs in, which keeps the console from crowding
the process that tells workers who may serve."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import Any, TypeVar

import anyio
from litestar.di import NamedDependency
from litestar.exceptions import NotFoundException

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.ledger.moves import ReadProviders
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.trial import count_trials
from understudy.gateway.console.access import AnyRequest
from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy

_MOST_WAITING = 16
_LONGEST_WAIT_S = 10

ResultT = TypeVar("ResultT")


class ConsoleBusy(Exception):
    """The work was never begun."""


class WorkQueue:
    """One thread and a short queue. More threads would only take turns at the interpreter lock,
    and take more of those turns from the ledger's follower."""

    def __init__(self) -> None:
        self._thread = anyio.CapacityLimiter(1)
        self._admitted = 0

    async def run(self, work: Callable[[], ResultT]) -> ResultT:
        if self._admitted > _MOST_WAITING:
            raise ConsoleBusy
        self._admitted += 1
        try:
            # Only the wait can be cancelled. Work that has begun is seen through.
            with anyio.move_on_after(_LONGEST_WAIT_S):
                return await anyio.to_thread.run_sync(work, limiter=self._thread)
            raise ConsoleBusy
        finally:
            self._admitted -= 1


@dataclass
class PageContext:
    """The policy and the time are read once, on first use, which is after the wait in the queue."""

    request: AnyRequest
    queue: WorkQueue
    store: Store
    current_policy: Callable[[], Policy]
    read_providers: ReadProviders

    @cached_property
    def policy(self) -> Policy:
        return self.current_policy()

    @cached_property
    def now(self) -> float:
        return time.time()

    @property
    def who(self) -> str:
        return f"console from {client_address(self.request)}"

    def known_route(self, name: str) -> str:
        if name not in self.policy.routes:
            hint = suggestion(name, self.policy.routes)
            raise NotFoundException(f"The policy has no route {name!r}. {hint}")
        return name

    def gate_report(self, route: str, name: str, pairs: int = 0) -> GateReport:
        from understudy.evaluation.gate.verdict import assess

        route = self.known_route(route)
        return assess(self.store, self.policy, route, name, now=self.now, most_offenders=pairs)

    def ranking_values(self, route: str) -> dict[str, object]:
        """For ranking.html. A route with no trial does not load the gate."""
        if not count_trials(self.store, route):
            return {"ranking": None}
        from understudy.evaluation.gate.ranking import rank
        from understudy.gateway.console.ranking import section

        return section(rank(self.store, self.policy, route, self.now))

    def scouted_passes(self, route: str) -> list[str]:
        """The policy does not name them."""
        if not count_trials(self.store, route, only_scouted=True):
            return []
        from understudy.evaluation.gate.ranking import rank

        ranked = rank(self.store, self.policy, route, self.now).candidates
        return [row.name for row in ranked if row.verdict == "pass"]


Context = NamedDependency[PageContext]


def queued(handler: Callable[..., ResultT]) -> Callable[..., Awaitable[ResultT]]:
    """Lets a handler block. Litestar's `sync_to_thread` would take any number of threads."""

    @wraps(handler)
    async def run(*controller: object, context: PageContext, **fields: Any) -> ResultT:
        return await context.queue.run(partial(handler, *controller, context=context, **fields))

    return run


def client_address(request: AnyRequest) -> str:
    return request.client.host if request.client else "unknown"
