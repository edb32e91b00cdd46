"""Where a caller lets its text go, and at what price. It binds every attempt, replay and judge.

A preference, such as `provider.order` or `sort`, is not a limit: it allows any provider.
"""

from typing import Any

from understudy.policies.config.services import Upstream
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.routing import Variant

_PRIVACY = {"zdr": True, "data_collection": "deny", "tee": True}
# What a preset is taken to ask for where it cannot be read.
STRICTEST: JsonObject = {"zdr": True, "data_collection": "deny"}
_GEO = "inference_geo"
# The one vendor whose API takes it.
_KNOWS_GEO = "anthropic"


def has_limits(body: JsonObject) -> bool:
    return "provider" in body or _GEO in body


def with_limits(body: JsonObject, caller: JsonObject) -> JsonObject:
    """`body`, held to the limits in the `caller`'s request on who may see its text."""
    theirs, provider = mapping(caller.get("provider")), dict(mapping(body.get("provider")))
    provider |= _privacy(theirs)
    if allowed := _allowed(theirs):
        own = _allowed(provider)
        if not (own and all(_is_among(slug, allowed) for slug in own)):
            provider["only"] = _shared(allowed, _slugs(provider.get("only"))) or allowed
    ignored = _slugs(provider.get("ignore"))
    if more := [slug for slug in _slugs(theirs.get("ignore")) if slug not in ignored]:
        provider["ignore"] = [*ignored, *more]
    limits: JsonObject = {"provider": provider} if provider else {}
    return body | limits | ({_GEO: caller[_GEO]} if _names_a_region(caller) else {})


def with_price_limit(body: JsonObject, caller: JsonObject) -> JsonObject:
    """Apart from the others, since it binds who answers the request, and not who judges it."""
    if not (theirs := _price_limit(caller)):
        return body
    own = _price_limit(body)
    lowest = own | theirs | {k: own[k] for k in own if _usd(own[k]) < _usd(theirs.get(k))}
    return body | {"provider": mapping(body.get("provider")) | {"max_price": lowest}}


def are_met(
    caller: JsonObject, upstream: Upstream, variant: Variant | None, pinned_model: str | None
) -> bool:
    """OpenRouter holds to what it is sent. Of any other server, the policy has to say so."""
    provider = mapping(caller.get("provider"))
    allowed = _allowed(provider)
    if upstream.is_openrouter:
        if variant is None:
            return True
        own = _allowed(mapping(variant.params.get("provider")))
        knows_geo = variant.lab == _KNOWS_GEO or variant.model == pinned_model
        has_a_provider = not (allowed and own) or bool(_shared(allowed, own))
        return has_a_provider and (knows_geo or not _names_a_region(caller))
    slug, ignored = upstream.provider_slug, _slugs(provider.get("ignore"))
    knows_geo = slug == _KNOWS_GEO or _GEO in upstream.extra_fields
    return (
        all(limit in upstream.honours for limit in _privacy(provider))
        and (knows_geo or not _names_a_region(caller))
        and (not allowed or bool(slug and _is_among(slug, allowed)))
        and (not ignored or bool(slug and not _shared([slug], ignored)))
        and (variant is None or _is_cheap_enough(upstream, variant, _price_limit(caller)))
    )


def allows_provider(caller: JsonObject, slug: str) -> bool:
    provider = mapping(caller.get("provider"))
    allowed = _allowed(provider)
    is_ignored = _is_among(slug, _slugs(provider.get("ignore")))
    return (not allowed or _is_among(slug, allowed)) and not is_ignored


def _privacy(provider: JsonObject) -> JsonObject:
    return {key: strict for key, strict in _PRIVACY.items() if provider.get(key) == strict}


def _names_a_region(body: JsonObject) -> bool:
    return bool(body.get(_GEO)) and body[_GEO] != "global"


def _allowed(provider: JsonObject) -> list[str]:
    """Empty where any provider will do. An order with no fallbacks is a list of them too."""
    only = _slugs(provider.get("only"))
    order = _slugs(provider.get("order")) if provider.get("allow_fallbacks") is False else []
    return (_shared(order, only) or only) if order else only


def _slugs(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if each and isinstance(each, str)]


def _is_among(slug: str, slugs: list[str]) -> bool:
    """`azure` takes in its endpoints, such as `azure/eu`."""
    return any(f"{slug}/".lower().startswith(f"{each}/".lower()) for each in slugs)


def _shared(first: list[str], second: list[str]) -> list[str]:
    """An empty `second` rules nothing out."""
    both = [slug for slug in first if not second or _is_among(slug, second)]
    return list(dict.fromkeys([*both, *(slug for slug in second if _is_among(slug, first))]))


def _price_limit(body: JsonObject) -> JsonObject:
    return mapping(mapping(body.get("provider")).get("max_price"))


def _usd(listed: Any) -> float:
    try:
        return float(listed)
    except (TypeError, ValueError, OverflowError):
        return float("inf")


def _is_cheap_enough(upstream: Upstream, variant: Variant, limit: JsonObject) -> bool:
    if (price := upstream.prices.get(variant.model)) is None:
        return not limit
    stated = {"prompt": price.input_usd_per_million, "completion": price.output_usd_per_million}
    return all(usd <= _usd(limit.get(key)) for key, usd in stated.items())
