"""The most that a call can cost. An unknown price is refused, never taken for free."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

import anyio

from understudy.evaluation.calls.models import CatalogError, Models
from understudy.policies import jsonio
from understudy.policies.answers import Usage
from understudy.policies.config.services import Upstream
from understudy.policies.costs import Rates
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import WireFormat

_FRESH_S = 600
_INPUT_PRICES = ("prompt", "input_cache_write", "input_cache_write_1h")
_OUTPUT_PRICES = ("completion", "internal_reasoning")
# These choose among a model's endpoints or add a search, and have no catalog entry of their own.
_ROUTING_SUFFIX = re.compile(r":(nitro|floor|exacto|online)\b")
# With the operator's own provider key, OpenRouter's fee comes on top of the list price.
_BYOK_FEE = 0.05


class UnknownPrice(ConfigError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause, self.fix = cause, fix


class Prices:
    """Keep one for as long as `models`: it remembers the catalog for ten minutes."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._published: dict[tuple[str, str], tuple[float, Rates | None]] = {}
        self._fetching = anyio.Lock(fast_acquire=True)

    async def rates(self, upstreams: Mapping[str, Upstream], upstream: str, model: str) -> Rates:
        """Raises UnknownPrice, or CatalogError where the catalog cannot be read just now."""
        stated = upstreams[upstream].prices.get(model)
        if upstreams[upstream].is_openrouter:
            try:
                if published := await self._from_catalog(upstream, model):
                    return published
            except CatalogError:
                if not stated:
                    raise
        if stated:
            return stated.rates()
        raise UnknownPrice(
            f"Upstream {upstream} publishes no price for {model}, so its cost cannot be capped.",
            f"Check the model id, or state its price under upstreams.{upstream}.prices.",
        )

    async def _from_catalog(self, upstream: str, model: str) -> Rates | None:
        async with self._fetching:
            fresh_until, rates = self._published.get((upstream, model), (-math.inf, None))
            if time.monotonic() >= fresh_until:
                path = f"/models/{catalog_id(model)}/endpoints"
                rates = dearest_rates(await self._models.catalog(upstream, path) or {})
                self._published[upstream, model] = time.monotonic() + _FRESH_S, rates
            return rates


def catalog_id(model: str) -> str:
    return _ROUTING_SUFFIX.sub("", model)


def dearest_rates(listing: JsonObject) -> Rates | None:
    """Reads a model's `/endpoints`. One endpoint with no price leaves the whole model unknown."""
    endpoints = objects(mapping(listing.get("data")).get("endpoints"))
    bases = [mapping(endpoint.get("pricing")) for endpoint in endpoints]
    if not bases or any(
        base.get(key) is None for base in bases for key in ("prompt", "completion")
    ):
        return None
    tables = [*bases, *(each for base in bases for each in objects(base.get("overrides")))]
    try:
        input_usd, output_usd, request_usd = (
            max(_price(table.get(key)) for table in tables for key in keys)
            for keys in (_INPUT_PRICES, _OUTPUT_PRICES, ("request",))
        )
    except (TypeError, ValueError):
        return None
    lengths = [endpoint.get("context_length") for endpoint in endpoints]
    context_tokens = max((each for each in lengths if isinstance(each, int)), default=None)
    return Rates(input_usd, output_usd, request_usd, context_tokens)


def refuse_server_tools(wire: WireFormat, body: JsonObject) -> None:
    if wire.runs_server_tools(body):
        raise UnknownPrice(
            f"{body['model']} would run server-side tools, whose cost has no limit.",
            "Remove `:online`, `plugins` and the server's own tools from the request or variant.",
        )


def worst_case_usd(wire: WireFormat, body: JsonObject, output_limit: int, rates: Rates) -> float:
    refuse_server_tools(wire, body)
    input_tokens = len(jsonio.encode(body))
    if body.get("preset") or "@preset/" in body["model"] or wire.has_media(body):
        # A preset's prompt and a linked file are billed, but are not among the request's bytes.
        input_tokens = max(input_tokens, rates.context_tokens or 0)
    choices = body["n"] if isinstance(body.get("n"), int | float) and body["n"] > 1 else 1
    most = Usage(input_tokens, output_limit * math.ceil(choices), None)
    return rates.cost_usd(most) * (1 + _BYOK_FEE)


def _price(listed: Any) -> float:
    if listed is None:
        return 0
    # Routers such as openrouter/auto list -1.
    if not 0 <= (price := float(listed)) < math.inf:
        raise ValueError(listed)
    return price
