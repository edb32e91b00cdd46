"""The one way in which evaluation spends money: limit the output, reserve, call, settle."""

from collections.abc import Mapping

import anyio
from msgspec import Struct

from understudy.evaluation.calls.budgets import Budget, CapReached, Reservation
from understudy.evaluation.calls.models import Models, Reply, StreamLimits
from understudy.evaluation.calls.prices import Prices, Rates, worst_case_usd
from understudy.policies.config.services import Upstream
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire.base import WireFormat


class PricedCall(Struct, frozen=True):
    upstream: str
    wire: WireFormat
    body: JsonObject
    limit_is_ours: bool
    rates: Rates
    worst_usd: float


class Metered(Struct, frozen=True):
    reply: Reply
    # None where the bill is not known, and the reservation stands in for it.
    cost_usd: float | None
    cut_by_our_limit: bool


class Meter:
    def __init__(
        self,
        models: Models,
        upstreams: Mapping[str, Upstream],
        budget: Budget,
        *,
        max_output_tokens: int,
    ) -> None:
        """`max_output_tokens` is for requests that set no limit of their own."""
        self._models = models
        self._upstreams = upstreams
        self._budget = budget
        self._max_output_tokens = max_output_tokens
        self._prices = Prices(models)
        self._open_calls = 0
        self._call_ended = anyio.Event()

    async def call(
        self, upstream: str, wire: WireFormat, body: JsonObject, *, timeout_ms: float
    ) -> Metered:
        """`body` is already rendered. Raises UnknownPrice, CatalogError or CapReached."""
        priced = await self.price(upstream, wire, body)
        [reservation] = await self.reserve([priced])
        return await self.send(priced, reservation, timeout_ms=timeout_ms)

    async def price(self, upstream: str, wire: WireFormat, body: JsonObject) -> PricedCall:
        limit = wire.output_limit(body) or 0
        limit_is_ours = limit <= 0
        if limit_is_ours:
            limit = self._max_output_tokens + _reasoning_budget(body)
            body = wire.with_output_limit(body, limit)
        rates = await self._prices.rates(self._upstreams, upstream, body["model"])
        worst_usd = worst_case_usd(wire, body, limit, rates)
        return PricedCall(upstream, wire, body, limit_is_ours, rates, worst_usd)

    async def reserve(self, calls: list[PricedCall]) -> list[Reservation]:
        """For all of the calls or none. Each reservation must then go to `send`."""
        while True:
            call_ended = self._call_ended
            try:
                reservations = await self._budget.reserve([call.worst_usd for call in calls])
            except CapReached as reached:
                # Open calls hold far more than they will cost, so there may be room after them.
                may_fit = self._open_calls or call_ended.is_set()
                if reached.needed_usd > reached.cap_usd:
                    raise
                if not may_fit:
                    await self._budget.note_reached()
                    raise
                await call_ended.wait()
            else:
                self._open_calls += len(calls)
                return reservations

    async def send(
        self,
        call: PricedCall,
        reservation: Reservation,
        *,
        timeout_ms: float,
        stream: StreamLimits | None = None,
    ) -> Metered:
        try:
            reply = await self._models.call(
                call.upstream, call.wire, call.body, timeout_ms=timeout_ms, stream=stream
            )
            cost_usd = _billed_usd(reply, call.rates)
            if cost_usd is not None:
                await self._budget.settle(reservation, cost_usd)
        finally:
            self._open_calls -= 1
            self._call_ended.set()
            self._call_ended = anyio.Event()
        return Metered(reply, cost_usd, call.limit_is_ours and reply.answer.hit_output_limit)


def _billed_usd(reply: Reply, rates: Rates) -> float | None:
    if 400 <= reply.http_status < 500 and reply.http_status != 408:
        return 0
    usage = reply.answer.usage
    # A call that failed or was given up may have run to its end, and be billed in full.
    if reply.answer.failure or not usage:
        return None
    if usage.cost_usd is not None:
        return usage.cost_usd
    return rates.cost_usd(usage) if usage.input_tokens else None


def _reasoning_budget(body: JsonObject) -> int:
    """Anthropic refuses an output limit that is not above it."""
    tokens = mapping(body.get("reasoning")).get("max_tokens")
    tokens = tokens or mapping(body.get("thinking")).get("budget_tokens")
    return max(tokens, 0) if isinstance(tokens, int) else 0
