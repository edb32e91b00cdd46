"""What a handler is given, and the queue that it runs in, which keeps the console from crowding
the process that tells workers who may serve."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import anyio
from litestar.di import NamedDependency
from litestar.exceptions import NotFoundException
from msgspec import Struct

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.ledger.moves import ReadProviders
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.trial import Trial, count_trials, load_trial
from understudy.gateway.console.access import AnyRequest, client_address
from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy

if TYPE_CHECKING:
    from understudy.evaluation.gate.ranking import RouteRanking

_MOST_WAITING = 16
_LONGEST_WAIT_S = 10

ItemT = TypeVar("ItemT")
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


class GatewayState(Struct, frozen=True):
    """What only the gateway that shows the page knows, since none of it reaches the store."""

    base_url: str
    is_draining: bool = False
    can_serve: bool = True
    is_store_failing: bool = False
    # Why the policy file is not the one that serves.
    policy_refusal: str = ""
    # Over the last `RECENT_S`: the requests that it took, and those that it turned away, by reason.
    taken: int = 0
    turned_away: dict[str, int] = {}
    # Since it started: requests that matched no route.
    passed_through: int = 0
    # By route: open requests that are long past their usual time, with none answered since.
    overdue: dict[str, int] = {}


@dataclass
class PageContext:
    """The policy and the time are read once, on first use, which is after the wait in the queue."""

    request: AnyRequest
    queue: WorkQueue
    store: Store
    current_policy: Callable[[], Policy]
    read_providers: ReadProviders
    gateway: GatewayState
    # Several parts of a page need each, and it is most of the page's work.
    _reports: dict[tuple[str, str, int], GateReport] = field(default_factory=dict)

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

    def known_trial(self, typed: str) -> Trial:
        trial = load_trial(self.store, number(typed, 0))
        if trial is None:
            raise NotFoundException("The store has no such trial.")
        self.known_route(trial.route)
        return trial

    def gate_report(self, route: str, name: str, pairs: int = 0) -> GateReport:
        from understudy.evaluation.gate.verdict import assess

        if (key := (self.known_route(route), name, pairs)) not in self._reports:
            store, policy, now = self.store, self.policy, self.now
            self._reports[key] = assess(store, policy, route, name, now=now, most_offenders=pairs)
        return self._reports[key]

    def ranking_values(self, route: str) -> dict[str, object]:
        """For ranking.html. A route with no trial does not load the gate."""
        if not count_trials(self.store, route):
            return {"ranking": None}
        from understudy.gateway.console.ranking import section

        return section(self._ranking(route))

    def scouted_passes(self, route: str) -> list[str]:
        """The policy does not name them."""
        if not count_trials(self.store, route, only_scouted=True):
            return []
        return [row.name for row in self._ranking(route).candidates if row.verdict == "pass"]

    def _ranking(self, route: str) -> "RouteRanking":
        from understudy.evaluation.gate.ranking import rank

        return rank(self.store, self.policy, route, self.now, partial(self.gate_report, route))


Context = NamedDependency[PageContext]


def queued(handler: Callable[..., ResultT]) -> Callable[..., Awaitable[ResultT]]:
    """Lets a handler block. Litestar's `sync_to_thread` would take any number of threads."""

    @wraps(handler)
    async def run(*controller: object, context: PageContext, **fields: Any) -> ResultT:
        return await context.queue.run(partial(handler, *controller, context=context, **fields))

    return run


def number(typed: str, default: int) -> int:
    """Not an `int` parameter, since a mistyped address should still give its page."""
    return int(typed[:12]) if typed.isdecimal() else default


class ListPage(Struct, Generic[ItemT], frozen=True):
    """One page of a long list. Pages are numbered from 1."""

    items: Sequence[ItemT]
    page: int
    pages: int
    total: int


def sliced(items: Sequence[ItemT], typed_page: str, per_page: int) -> ListPage[ItemT]:
    pages = max(1, math.ceil(len(items) / per_page))
    page = min(max(number(typed_page, 1), 1), pages)
    return ListPage(items[(page - 1) * per_page : page * per_page], page, pages, len(items))
