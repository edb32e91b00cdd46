"""Reads what a call used. The formats disagree on what a count includes, and a token that is
missed is spend that no cap or report sees."""

from typing import Any

from understudy.policies.answers import Usage
from understudy.policies.jsonio import JsonObject, mapping, objects


def inclusive_usage(reported: JsonObject, input_key: str, output_key: str) -> Usage:
    """Chat and Responses, whose count of input includes the cache's share."""
    input_tokens = _tokens(reported.get(input_key))
    details = mapping(reported.get(f"{input_key}_details"))
    # Some servers count reasoning in the total alone.
    beyond_input = _tokens(reported.get("total_tokens")) - input_tokens if input_tokens else 0
    return Usage(
        input_tokens,
        max(_tokens(reported.get(output_key)), beyond_input),
        _cost_usd(reported),
        _tokens(details.get("cached_tokens")),
        _tokens(details.get("cache_write_tokens")),
    )


def itemised_usage(reported: JsonObject, earlier: Usage | None) -> Usage:
    """Messages, which counts the cache and each compaction apart, and whose last event may leave
    out what its first one said."""
    steps = objects(reported.get("iterations"))
    parts = [reported, *(step for step in steps if step.get("type") == "compaction")]

    def total(key: str) -> int:
        return sum([_tokens(part.get(key)) for part in parts])

    fresh = total("input_tokens")
    read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    lifetimes = [mapping(part.get("cache_creation")) for part in parts]
    for_an_hour = sum([_tokens(each.get("ephemeral_1h_input_tokens")) for each in lifetimes])
    if earlier:
        if not (read or written):
            read, written = earlier.cache_read_tokens, earlier.cache_write_tokens
        fresh = fresh or max(earlier.input_tokens - read - written, 0)
        for_an_hour = for_an_hour or earlier.hour_write_tokens
    all_input, output = fresh + read + written, total("output_tokens")
    return Usage(all_input, output, _cost_usd(reported), read, written, for_an_hour)


def _cost_usd(reported: JsonObject) -> float | None:
    cost_usd = _amount(reported.get("cost"))
    if not reported.get("is_byok"):
        return cost_usd
    # `cost` is then only OpenRouter's fee.
    provider_usd = _amount(mapping(reported.get("cost_details")).get("upstream_inference_cost"))
    return None if provider_usd is None else provider_usd + (cost_usd or 0)


def _tokens(value: Any) -> int:
    return 0 if value is None else int(_amount(value) or 0)


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 2**31 else None
