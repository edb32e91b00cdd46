"""The one way in which evaluation spends money: limit the output, reserve, call, settle."""

import time
from collections.abc import Callable, Mapping
from itertools import count
from random import Random

import anyio
from msgspec import Struct

from understudy.evaluation.calls.budgets import Budget, CapReached, Reservation
from understudy.evaluation.calls.models import Link, Models, Reply, StreamLimits
from understudy.evaluation.calls.presets import PresetRunsTools, within_preset
from understudy.evaluation.calls.prices import Prices, Quote, worst_case_usd
from understudy.evaluation.calls.retries import Intervals, Pace, Retries
from understudy.policies.answers import Answer
from understudy.policies.config.services import Upstream
from understudy.policies.costs import billed_usd
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.rendering import preset_of

# For a command that someone is waiting on.
_BRISK = Intervals(first_backoff_s=0.25)
_NO_RETRIES = Retries()


class PricedCall(Struct, frozen=True):
    upstream: str
    wire: WireFormat
    body: JsonObject
    limit_is_ours: bool
    quote: Quote
    worst_usd: float
    headers: Mapping[str, str] | None = None


class Metered(Struct, frozen=True):
    reply: Reply
    # None where the bill is not known, and the reservation stands in for it.
    cost_usd: float | None
    cut_by_our_limit: bool
    # It failed on our own network, which says nothing of the model.
    was_unreached: bool = False


class Meter:
    def __init__(
        self,
        models: Models,
        upstreams: Mapping[str, Upstream],
        budget: Budget,
        *,
        max_output_tokens: int,
        intervals: Intervals = _BRISK,
    ) -> None:
        """`max_output_tokens` is for requests that set no limit of their own."""
        self._models = models
        self._upstreams = upstreams
        self._budget = budget
        self._max_output_tokens = max_output_tokens
        self._prices = Prices(models)
        self._random = Random()
        self.pace = Pace(intervals, self._random)
        self._open_calls = 0
        self._call_ended = anyio.Event()

    async def call(
        self,
        upstream: str,
        wire: WireFormat,
        body: JsonObject,
        *,
        timeout_ms: float,
        retries: Retries = _NO_RETRIES,
        on_try: Callable[[Metered], object] = lambda _try: None,
        headers: Mapping[str, str] | None = None,
        about: JsonObject | None = None,
    ) -> Metered:
        """`body` is already rendered. Raises UnknownPrice, CatalogError or CapReached."""
        [made] = await self.send_all(
            [await self.price(upstream, wire, body, headers=headers, about=about)],
            timeout_ms=timeout_ms,
            retries=retries,
            on_try=lambda _, made: on_try(made),
        )
        return made

    async def price(
        self,
        upstream: str,
        wire: WireFormat,
        body: JsonObject,
        *,
        headers: Mapping[str, str] | None = None,
        about: JsonObject | None = None,
    ) -> PricedCall:
        """`about` is the request whose text a judge is shown, and whose preset binds it too."""
        if self._upstreams[upstream].is_openrouter:
            body = await self._within_presets(upstream, wire, body, about or {})
        limit = wire.output_limit(body) or 0
        limit_is_ours = limit <= 0
        if limit_is_ours:
            limit = self._max_output_tokens + _reasoning_budget(body)
            body = wire.with_output_limit(body, limit)
        quote = await self._prices.quote(self._upstreams, upstream, body["model"])
        worst_usd = worst_case_usd(wire, body, limit, quote.ceiling)
        return PricedCall(upstream, wire, body, limit_is_ours, quote, worst_usd, headers)

    async def _within_presets(
        self, upstream: str, wire: WireFormat, body: JsonObject, about: JsonObject
    ) -> JsonObject:
        catalog = self._prices.catalog
        if slug := preset_of(about):
            body = within_preset(body, await catalog.preset(upstream, str(slug)), is_sent=False)
        if slug := preset_of(body):
            preset = await catalog.preset(upstream, str(slug))
            if preset and wire.runs_server_tools(preset | body):
                raise PresetRunsTools(slug)
            body = within_preset(body, preset, is_sent=True)
        return body

    async def send_all(
        self,
        calls: list[PricedCall],
        *,
        timeout_ms: float,
        stream: StreamLimits | None = None,
        retries: Retries = _NO_RETRIES,
        on_try: Callable[[int, Metered], object] = lambda _index, _try: None,
    ) -> list[Metered]:
        """All or none, together and in random order. Gives each call's last try."""
        reservations = await self.reserve(calls)
        last: dict[int, Metered] = {}
        errors: list[Exception] = []

        async def send(index: int, reservation: Reservation) -> None:
            try:
                for so_far in count():
                    made = await self.send(
                        calls[index], reservation, timeout_ms=timeout_ms, stream=stream
                    )
                    last[index], failure = made, made.reply.answer.failure
                    reconnects = so_far < _reconnections(made)
                    if not reconnects:
                        on_try(index, made)
                    if not (failure and (reconnects or retries.allow(failure, so_far))):
                        return
                    await anyio.sleep(self.pace.before_retry_s(failure, so_far, time.monotonic()))
                    [reservation] = await self.reserve([calls[index]])
            except Exception as error:
                # Raised below. Cancelling the other calls would forfeit their reservations.
                errors.append(error)

        async with anyio.create_task_group() as sending:
            for index in self._random.sample(range(len(calls)), len(calls)):
                sending.start_soon(send, index, reservations[index])
        if errors:
            raise errors[0]
        return [last[index] for index in range(len(calls))]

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
                call.upstream,
                call.wire,
                call.body,
                timeout_ms=timeout_ms,
                stream=stream,
                headers=call.headers,
            )
            # A call that failed or was given up may have run to its end, and be billed in full.
            usage = None if reply.answer.failure else reply.answer.usage
            turned_away = 400 <= reply.http_status < 500 and reply.http_status != 408
            is_free = turned_away or reply.link is Link.NEVER_MADE
            cost_usd = billed_usd(usage, call.quote.ceiling, was_turned_away=is_free)
            if cost_usd is not None:
                await self._budget.settle(reservation, cost_usd)
        finally:
            self._open_calls -= 1
            self._call_ended.set()
            self._call_ended = anyio.Event()
        # A model's own server that hangs up on one request twice has failed at it.
        is_shared = self._upstreams[call.upstream].is_openrouter
        unreached = reply.link is Link.NEVER_MADE or (reply.link is Link.DROPPED and is_shared)
        return Metered(reply, cost_usd, _met_our_limit(call, reply.answer), unreached)


def _met_our_limit(call: PricedCall, answer: Answer) -> bool:
    """A model that stops far short of it has a limit of its own, and would in production too."""
    tokens = answer.usage.output_tokens if answer.usage else 0
    is_far_short = 0 < tokens < (call.wire.output_limit(call.body) or 0) / 2
    return call.limit_is_ours and answer.hit_output_limit and not is_far_short


def _reconnections(made: Metered) -> int:
    """Whatever else is retried. One drop may be an idle connection that had gone stale."""
    return 3 if made.was_unreached else int(made.reply.link is Link.DROPPED)


def _reasoning_budget(body: JsonObject) -> int:
    """Anthropic refuses an output limit that is not above it."""
    tokens = mapping(body.get("reasoning")).get("max_tokens")
    tokens = tokens or mapping(body.get("thinking")).get("budget_tokens")
    return max(tokens, 0) if isinstance(tokens, int) else 0
