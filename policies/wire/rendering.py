"""A caller's request as one variant sends it: the same for a first attempt, a hedge or a replay.

Nothing that the caller wrote for one model may defeat another, and nothing that a variant sets
may loosen the caller's limits.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from understudy.policies.config.params import as_sent
from understudy.policies.config.services import Upstream
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS, limits
from understudy.policies.wire.base import WireFormat

_CHOOSES_THE_MODEL = ("models", "fallbacks", "route")
# Without one of these, a server would be answering a different question.
_PART_OF_THE_QUESTION = (
    *("previous_response_id", "conversation", "prompt", "plugins", "web_search_options"),
    *("mcp_servers", "container"),
)
# Written for one model's endpoints. What they hold of a limit is put back for every model.
_PROVIDER_PINS = ("order", "allow_fallbacks", "quantizations")
# Fields that keep a session's cache warm. Servers that only imitate the vendor may refuse them.
_VENDORS_OWN = {"openai": ("prompt_cache_key",), "anthropic": ("cache_control", "inference_geo")}
_REASONS_AT_OPENAI = re.compile(r"gpt-[5-9]|o[1-9]\b")
_OUTPUT_LIMIT_KEYS = {key for wire in FORMATS.values() for key in wire.output_limit_keys}
_REASONING_KEYS = {"reasoning", "reasoning_effort"}
# How a signed block's format, or the id of the tool call beside it, begins for each lab.
_SIGNERS = {
    "anthropic": ("anthropic", "toolu_"),
    "google": ("google", "tool_"),
    "openai": ("openai", "azure-openai"),
    "x-ai": ("xai",),
}


class Request(Struct, frozen=True):
    wire: WireFormat
    body: JsonObject
    # The model that the caller's provider pin was written for.
    pinned_model: str | None = None
    # The lab presumed to have signed reasoning that does not say whose it is.
    home_lab: str | None = None


def can_serve(request: Request, upstream: Upstream, variant: Variant | None = None) -> bool:
    body = request.body
    if limits.has_limits(body) and not limits.are_met(
        body, upstream, variant, request.pinned_model
    ):
        return False
    # A preset's prompt and privacy limits are known only to OpenRouter.
    return upstream.is_openrouter or (
        request.wire.name in upstream.formats
        and not preset_of(body)
        and all(key in upstream.extra_fields for key in _PART_OF_THE_QUESTION if body.get(key))
    )


def named_models(body: JsonObject) -> list[str]:
    """The caller's own choices in order: `model`, and then its list of fallbacks."""
    first, listed, fallbacks = body.get("model"), body.get("models"), body.get("fallbacks")
    if first and type(first) is str and not (listed or fallbacks):
        return [first]
    named = [first, *(listed if isinstance(listed, list) else ())]
    named += [each.get("model") for each in objects(fallbacks)]
    return [model for model in named if model and isinstance(model, str)]


def render(request: Request, variant: Variant, upstream: Upstream) -> JsonObject:
    wire = request.wire
    body = {key: value for key, value in request.body.items() if key not in _CHOOSES_THE_MODEL}
    if preset := preset_of(body):
        # As a field, a preset keeps its prompt and tools but yields to `model`.
        body["preset"] = preset
    body["model"] = variant.model
    if "provider" in body or "provider" in variant.params:
        body["provider"] = _provider(request, variant)
        if not body["provider"]:
            del body["provider"]
    if variant.params:
        body = _with_params(wire, body, as_sent(variant.params))
    if limits.has_limits(request.body):
        body = limits.with_price_limit(limits.with_limits(body, request.body), request.body)
    if variant.system_prompt is not None:
        body = wire.with_system_prompt(body, variant.system_prompt)
    if variant.response_schema is not None:
        body = wire.with_response_schema(body, variant.response_schema)
    body = wire.without_signed_reasoning(body, partial(_is_foreign, variant, request.home_lab))
    if upstream.is_openrouter:
        return body
    vendors_own = _VENDORS_OWN.get(upstream.provider_slug or "", ())
    understood = wire.standard_fields.union(upstream.extra_fields, variant.params, vendors_own)
    return wire.with_standard_turns({key: body[key] for key in body if key in understood})


def chooses_providers(rendered: JsonObject) -> bool:
    """By a pin, or by a preset, whose own choice any `provider` of ours would replace."""
    if not (provider := rendered.get("provider")):
        return "preset" in rendered
    return not isinstance(provider, dict) or bool(provider.get("only") or provider.get("order"))


def without_providers(rendered: JsonObject, slugs: Sequence[str]) -> JsonObject:
    return limits.with_limits(rendered, {"provider": {"ignore": list(slugs)}})


def with_limit_renamed(wire: WireFormat, body: JsonObject, upstream: Upstream) -> JsonObject:
    """For a further upstream. OpenAI's reasoning models refuse the output limit's old name, and
    Ollama ignores its new one. Not part of `render`, since a replay's limit is added after that."""
    old, new = wire.output_limit_keys[0], wire.output_limit_keys[-1]
    if old == new or (tokens := wire.output_limit(body)) is None:
        return body
    takes_new = (
        (upstream.provider_slug or "").partition("/")[0] in ("openai", "azure")
        or new in upstream.extra_fields
        or _REASONS_AT_OPENAI.match(str(body.get("model")))
    )
    return wire.with_output_limit(body, None) | {new if takes_new else old: tokens}


def preset_of(body: JsonObject) -> Any:
    return str(body.get("model")).partition("@preset/")[2] or body.get("preset")


def _provider(request: Request, variant: Variant) -> JsonObject:
    provider = mapping(request.body.get("provider"))
    if variant.model != request.pinned_model:
        provider = {key: value for key, value in provider.items() if key not in _PROVIDER_PINS}
    own = variant.params.get("provider", {})
    merged = {} if own is None else provider | own
    kept = {key: value for key, value in merged.items() if value is not None}
    if preset_of(request.body) and not request.body.get("provider"):
        # Any `provider` replaces the preset's whole, and a gateway cannot see what that held.
        return kept | limits.STRICTEST if limits.with_limits({}, {"provider": kept}) else {}
    return kept


def _with_params(wire: WireFormat, body: JsonObject, params: JsonObject) -> JsonObject:
    # OpenRouter refuses a request that sets the effort in two ways.
    replaced = set(params) | (_REASONING_KEYS if _REASONING_KEYS & set(params) else set())
    body = {key: value for key, value in body.items() if key not in replaced - {"provider"}}
    for key, value in params.items():
        if key in _OUTPUT_LIMIT_KEYS and key not in wire.output_limit_keys:
            body = wire.with_output_limit(body, value) if value is not None else body
        elif key != "provider" and value is not None:
            if key in wire.output_limit_keys:
                body = wire.with_output_limit(body, None)
            body[key] = value
    return body


def _is_foreign(variant: Variant, home_lab: str | None, origin: Any) -> bool:
    """A model needs its own reasoning back in a tool loop, so a mere guess removes nothing."""
    label = str(origin)
    if signer := next((lab for lab, starts in _SIGNERS.items() if label.startswith(starts)), None):
        hides_its_lab = variant.lab in (variant.upstream, "@preset")
        return signer != variant.lab and not (hides_its_lab and variant.lab == home_lab)
    # Many labs begin their ids with `call_`, but Anthropic never does.
    if variant.lab == "anthropic" and label.startswith("call_"):
        return True
    return home_lab not in (None, variant.lab)
