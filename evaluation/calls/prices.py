"""The most that a call can cost. An unknown price is refused, never taken for free."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.catalog import Catalog
from understudy.evaluation.calls.models import CatalogError, Models
from understudy.policies import jsonio
from understudy.policies.answers import Usage
from understudy.policies.config.services import Upstream
from understudy.policies.costs import Rates
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.rendering import preset_of

_INPUT_PRICES = ("prompt", "input_cache_write", "input_cache_write_1h")
_OUTPUT_PRICES = ("completion", "internal_reasoning")
_CACHE_PRICES = ("input_cache_read", "input_cache_write", "input_cache_write_1h")
# With the operator's own provider key, OpenRouter's fee comes on top of the list price.
_BYOK_FEE = 0.05
# The dearest known is gpt-4o-mini at eight tiles, which counts 48,169.
_MOST_IMAGE_TOKENS = 50_000


class UnknownPrice(ConfigError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause, self.fix = cause, fix


class Tariff(Struct, frozen=True):
    """One set of prices that a call may be billed under. A provider can have several."""

    # Both blank for prices that the policy states.
    provider: str
    slug: str
    rates: Rates


class Quote(Struct, frozen=True):
    # No token costs more than this, wherever it is served and whatever the cache does.
    ceiling: Rates
    tariffs: tuple[Tariff, ...]

    def rates_at(self, provider: str) -> list[Rates]:
        """Those of all providers, if this one is not listed."""
        own = [tariff.rates for tariff in self.tariffs if tariff.provider == provider]
        return own or [tariff.rates for tariff in self.tariffs]


class Prices:
    """Keep one for as long as `models`: it remembers the catalog."""

    def __init__(self, models: Models) -> None:
        self.catalog = Catalog(models)
        self._quotes: dict[tuple[str, str], tuple[JsonObject, Quote | None]] = {}

    async def rates(self, upstreams: Mapping[str, Upstream], upstream: str, model: str) -> Rates:
        return (await self.quote(upstreams, upstream, model)).ceiling

    async def quote(self, upstreams: Mapping[str, Upstream], upstream: str, model: str) -> Quote:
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
            return Quote(stated.rates(), (Tariff("", "", stated.rates()),))
        raise UnknownPrice(
            f"Upstream {upstream} publishes no price for {model}, so its cost cannot be capped.",
            f"Check the model id, or state its price under upstreams.{upstream}.prices.",
        )

    async def _from_catalog(self, upstream: str, model: str) -> Quote | None:
        listing = await self.catalog.endpoints(upstream, model)
        read_from, quote = self._quotes.get((upstream, model), (None, None))
        if read_from is not listing:
            quote = _quote(listing)
            self._quotes[upstream, model] = listing, quote
        return quote


def _quote(listing: JsonObject) -> Quote | None:
    if not (rates := dearest_rates(listing)):
        return None
    # Writes to the cache are among the input's prices already.
    dearest_usd = rates.input_token_usd
    ceiling = replace(rates, cache_write_token_usd=dearest_usd, hour_write_token_usd=dearest_usd)
    return Quote(ceiling, tuple(_tariffs(listing)))


def _tariffs(listing: JsonObject) -> Iterator[Tariff]:
    for endpoint in objects(mapping(listing.get("data")).get("endpoints")):
        base = mapping(endpoint.get("pricing"))
        for table in (base, *(base | override for override in objects(base.get("overrides")))):
            try:
                read, write, hour = (
                    None if table.get(key) is None else _price(table[key]) for key in _CACHE_PRICES
                )
            except (TypeError, ValueError):
                read = write = hour = None
            prices = (_price(table.get(key)) for key in ("prompt", "completion", "request"))
            input_usd, output_usd, request_usd = prices
            rates = Rates(input_usd, output_usd, request_usd, None, read, write, hour)
            provider, slug = (str(endpoint.get(key) or "") for key in ("provider_name", "tag"))
            yield Tariff(provider, slug, rates)


def listed_rates(entry: JsonObject) -> Rates | None:
    """Reads an entry of `/models`, which has its top provider's prices."""
    pricing = mapping(entry.get("pricing"))
    quote = _quote({"data": {"endpoints": [{"pricing": pricing}]}})
    return quote.tariffs[0].rates if quote else None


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


def _most_input_tokens(wire: WireFormat, body: JsonObject, size: int, context: int | None) -> int:
    """A preset's prompt and a linked file are billed, but are not among the request's bytes. An
    image's bytes say nothing either: providers scale it down."""
    media = wire.media(body)
    if preset_of(body) or not media or not all("image" in str(it.get("type")) for it in media):
        return context or size
    tokens = size - len(jsonio.encode(media)) + _MOST_IMAGE_TOKENS * len(media)
    return min(tokens, context or tokens)


def worst_case_usd(wire: WireFormat, body: JsonObject, output_limit: int, rates: Rates) -> float:
    refuse_server_tools(wire, body)
    sent = jsonio.encode(body)
    input_tokens = len(sent)
    if preset_of(body) or wire.has_media(body):
        input_tokens = _most_input_tokens(wire, body, input_tokens, rates.context_tokens)
    choices = body["n"] if isinstance(body.get("n"), int | float) and body["n"] > 1 else 1
    most = Usage(input_tokens, output_limit * math.ceil(choices), None)
    worst_usd = rates.cost_usd(most)
    if b'"cache_control"' in sent:
        written = replace(most, cache_write_tokens=input_tokens, hour_write_tokens=input_tokens)
        worst_usd = max(worst_usd, rates.cost_usd(written))
    return worst_usd * (1 + _BYOK_FEE)


def _price(listed: Any) -> float:
    if listed is None:
        return 0
    # Routers such as openrouter/auto list -1.
    if not 0 <= (price := float(listed)) < math.inf:
        raise ValueError(listed)
    return price
