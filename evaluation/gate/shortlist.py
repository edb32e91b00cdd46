"""The models in OpenRouter's catalog that can serve a route's samples, and would cost less on their
tokens. It sends no sample anywhere."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from statistics import fmean
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.catalog import catalog_id
from understudy.evaluation.calls.models import CatalogError, Models
from understudy.evaluation.calls.prices import (
    Prices,
    Quote,
    UnknownPrice,
    listed_rates,
    worst_case_usd,
)
from understudy.evaluation.gate.verdict import candidate_named
from understudy.evaluation.samples.lookup import Sample, iter_samples
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.rounds import without_daily_cap
from understudy.policies import jsonio
from understudy.policies.answers import Usage
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import MODEL_ID, Route
from understudy.policies.config.services import Upstream
from understudy.policies.costs import Rates, usage_by_size
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.routing import OPENROUTER, Variant
from understudy.policies.wire import FORMATS
from understudy.policies.wire.limits import allows_provider, are_met, with_limits
from understudy.policies.wire.rendering import Request, render

_SAMPLES_READ = 2000
_LEAST_DAYS_LEFT = 60
_LOOK_UPS_AT_ONCE = 8
# OpenRouter drops a parameter that a model lacks. Without one of these, the application breaks.
_ESSENTIAL = ("tools", "stop", "logprobs")
# These are asked for only where the caller has set `require_parameters`.
_TUNING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_MODALITIES = ("image", "audio", "video")
# At these prices a cost is a count of tokens: of the input, and of the output.
_UNITS = Rates(1, 0), Rates(0, 1)


class Listed(Struct, frozen=True):
    name: str
    # Per request: at its list price on the samples' own tokens, and at the very most.
    usual_usd: float
    worst_usd: float
    # What answers may add to `usual_usd`, where the samples do not show how long they are.
    unknown_usd: float = 0

    def usd_at(self, length: float) -> float:
        """`length` runs from 0, for no answer, to 1, for answers that reach their limit."""
        return self.usual_usd + length * self.unknown_usd

    def may_undercut(self, other: "Listed") -> bool:
        return any(self.usd_at(length) < other.usd_at(length) for length in (0, 1))


class Shortlist(Struct, frozen=True):
    incumbent: Listed
    # The cheapest first.
    models: list[Listed]
    # How many of the catalog's models were left out, by the reason.
    left_out: dict[str, int]


@dataclass
class _Workload:
    """What the route's requests ask of a model."""

    parameters: set[str] = field(default_factory=set)
    modalities: set[str] = field(default_factory=lambda: {"text"})
    context_tokens: int = 0
    output_limit: int = 0
    # Each different set of privacy limits, as a request that holds nothing else.
    limits: dict[bytes, JsonObject] = field(default_factory=dict)
    answered: list[Usage] = field(default_factory=list)
    # Each with its output limit.
    unanswered: list[tuple[Usage, int]] = field(default_factory=list)
    worst: list[Usage] = field(default_factory=list)

    def add(self, sample: Sample, variant: Variant, upstream: Upstream, our_limit: int) -> None:
        wire, answer = FORMATS[sample.format], sample.answer
        body = render(Request(wire, sample.request), variant, upstream)
        said = [answer.text, *(it.arguments for it in answer.tool_calls)] if answer else []
        usage = answer.usage if answer else None
        if not (usage and usage.input_tokens and usage.output_tokens):
            usage = usage_by_size(jsonio.encode(body), len("".join(said)), usage)
        limit = wire.output_limit(body) or our_limit
        with suppress(UnknownPrice):
            most = (worst_case_usd(wire, body, limit, it) for it in _UNITS)
            self.worst.append(Usage(math.ceil(next(most)), math.ceil(next(most)), None))
        usage = replace(usage, cache_write_tokens=0, hour_write_tokens=0)
        if answer and not answer.failure:
            self.answered.append(usage)
        else:
            self.unanswered.append((usage, limit))
        self.context_tokens = max(self.context_tokens, usage.input_tokens + limit)
        self.output_limit = max(self.output_limit, wire.output_limit(body) or 0)
        self.parameters.update(_parameters(body, wire.output_format(body).get("type")))
        self.modalities.update(map(_modality, wire.media(body)))
        limits = with_limits({}, body)
        self.limits[jsonio.canonical(limits)] = limits

    def listed(self, name: str, rates: Rates, quote: Quote | None = None) -> Listed:
        """Where most samples have an answer, they speak for the rest."""
        usual = longest = self.answered
        if len(self.unanswered) > len(self.answered):
            usual = [*usual, *(it for it, _ in self.unanswered)]
            longest = [*longest, *(replace(it, output_tokens=n) for it, n in self.unanswered)]
        usual_usd, longest_usd = (fmean(map(rates.cost_usd, it)) for it in (usual, longest))
        worst_usd = fmean(map(quote.ceiling.cost_usd, self.worst or longest)) if quote else math.inf
        return Listed(name, usual_usd, worst_usd, longest_usd - usual_usd)


async def shortlist(
    store: Store,
    models: Models,
    policy: Policy,
    route_name: str,
    incumbent: Variant,
    named: Sequence[str],
    now: float,
) -> Shortlist:
    """Models that are `named` are taken as they are. Raises ConfigError or CatalogError."""
    route = without_daily_cap(policy, route_name).routes[route_name]
    assert route.shadow
    work, upstream = _Workload(), policy.upstreams[OPENROUTER]
    for sample in islice(iter_samples(store, route_name, now, newest_first=True), _SAMPLES_READ):
        work.add(sample, incumbent, upstream, route.shadow.max_output_tokens)
    given = {it.fingerprint: it for it in (candidate_named(route_name, route, n) for n in named)}
    if incumbent.fingerprint in given:
        raise ConfigError(f"--model {incumbent.name} is the incumbent of {route_name}. Remove it.")
    uses_catalog = any(it.upstream == OPENROUTER for it in (incumbent, *given.values()))
    if not (named or OPENROUTER in policy.upstreams_in_use()):
        raise ConfigError(
            "The policy sends nothing to OpenRouter, so its catalog is not searched. Name each "
            "variant or model to try with --model."
        )
    catalog = await _entries(models, "/models") if uses_catalog or not named else {}

    async def priced(variant: Variant) -> Listed:
        quote = await Prices(models).quote(policy.upstreams, variant.upstream, variant.model)
        entry = catalog.get(catalog_id(variant.model)) if variant.upstream == OPENROUTER else None
        return work.listed(variant.name, listed_rates(entry or {}) or quote.ceiling, quote)

    own = await priced(incumbent)
    if named:
        found = [await priced(route.in_place_of(incumbent, it)) for it in given.values()]
        left_out = Counter[str]()
    else:
        finder = _Finder(models, policy, route, incumbent, work, own)
        found, left_out = await finder.search(catalog, now), finder.left_out
    found.sort(key=lambda it: (it.usd_at(1), it.name))
    return Shortlist(own, found, dict(left_out.most_common()))


class _Finder:
    def __init__(
        self,
        models: Models,
        policy: Policy,
        route: Route,
        incumbent: Variant,
        work: _Workload,
        own: Listed,
    ) -> None:
        self._models, self._upstreams, self._route = models, policy.upstreams, route
        self._incumbent, self._work, self._own = incumbent, work, own
        self.left_out = Counter[str]()

    async def search(self, catalog: dict[str, JsonObject], now: float) -> list[Listed]:
        allowed = catalog
        with suppress(CatalogError):
            # It only saves calls, since OpenRouter applies the account's settings to each.
            allowed = await _entries(self._models, "/models/user") or catalog
        if own := catalog.pop(catalog_id(self._incumbent.model), None):
            # The application does without those that its present model lacks.
            self._work.parameters &= set(own.get("supported_parameters") or ())
        found: list[Listed] = []
        errors: list[CatalogError] = []
        limiter = anyio.Semaphore(_LOOK_UPS_AT_ONCE)

        async def look_up(model: str, rates: Rates) -> None:
            try:
                async with limiter:
                    found.extend([] if errors else await self._served(model, rates))
            except CatalogError as error:
                errors.append(error)

        async with anyio.create_task_group() as group:
            for model, entry in catalog.items():
                rates = listed_rates(entry)
                why = None if model in allowed else "outside the privacy limits"
                if (why := why or self._unfit(model, entry, rates, now)) or not rates:
                    self.left_out[why or "with no fixed price"] += 1
                else:
                    group.start_soon(look_up, model, rates)
        if errors:
            raise errors[0]
        return found

    def _unfit(self, model: str, entry: JsonObject, rates: Rates | None, now: float) -> str | None:
        kinds = mapping(entry.get("architecture"))
        if not MODEL_ID.fullmatch(model) or model[0] in "~@" or model.endswith((":free", ":batch")):
            return "as aliases, or free or batch tiers"
        if rates and not self._work.listed(model, rates).may_undercut(self._own):
            return "as no cheaper"
        if _expires_at(entry) < now + _LEAST_DAYS_LEFT * DAY_S:
            return f"as expiring within {_LEAST_DAYS_LEFT} days"
        if lacking := self._work.modalities - set(kinds.get("input_modalities") or ["text"]):
            return f"for lack of {min(lacking)} input"
        return None if kinds.get("output_modalities") in (None, ["text"]) else "as not for text"

    async def _served(self, model: str, rates: Rates) -> list[Listed]:
        """A model's own entry has the union of its endpoints, and one of them must do it all."""
        variant = self._route.in_place_of(self._incumbent, Variant(model, model))
        prices, work, why = Prices(self._models), self._work, None
        endpoints = objects(
            mapping((await prices.catalog.endpoints(OPENROUTER, model)).get("data")).get(
                "endpoints"
            )
        )
        able = [it for it in endpoints if not _lack(it, work)]
        is_within_limits = all(
            are_met(limits, self._upstreams[OPENROUTER], variant, None)
            and any(allows_provider(limits, str(it.get("tag"))) for it in able)
            for limits in work.limits.values()
        )
        if not able:
            why = _lack(endpoints[0], work) if endpoints else "with no provider"
        elif is_within_limits:
            try:
                quote = await prices.quote(self._upstreams, OPENROUTER, model)
                return [work.listed(variant.name, rates, quote)]
            except UnknownPrice:
                why = "with no fixed price"
        self.left_out[why or "outside the privacy limits"] += 1
        return []


async def _entries(models: Models, path: str) -> dict[str, JsonObject]:
    page = await models.catalog(OPENROUTER, path) or {}
    return {str(entry.get("id")): entry for entry in objects(page.get("data"))}


def _parameters(body: JsonObject, output_type: Any) -> Iterator[str]:
    is_strict = mapping(body.get("provider")).get("require_parameters")
    yield from (key for key in _ESSENTIAL if body.get(key))
    yield from (key for key in _TUNING if is_strict and body.get(key) is not None)
    choice = body.get("tool_choice")
    if body.get("tools") and (mapping(choice).get("type") or choice or "auto") != "auto":
        yield "tool_choice"
    if output_type in ("json_object", "json_schema"):
        yield "structured_outputs" if output_type == "json_schema" else "response_format"


def _modality(part: JsonObject) -> str:
    kind = str(part.get("type", "audio")).replace("screenshot", "image")
    return next((it for it in _MODALITIES if it in kind), "file")


def _lack(endpoint: JsonObject, work: _Workload) -> str | None:
    if lacking := work.parameters - set(endpoint.get("supported_parameters") or ()):
        return f"for lack of {min(lacking)}"
    for key, needed, what in (
        ("context_length", work.context_tokens, "context"),
        ("max_completion_tokens", work.output_limit, "output"),
    ):
        if isinstance(most := endpoint.get(key), int) and most < needed:
            return f"for lack of {needed:,} tokens of {what}"
    return None


def _expires_at(entry: JsonObject) -> float:
    try:
        return datetime.fromisoformat(entry["expiration_date"]).replace(tzinfo=UTC).timestamp()
    except (KeyError, TypeError, ValueError):
        return math.inf
