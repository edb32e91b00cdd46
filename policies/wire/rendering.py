"""A caller's request as one variant sends it: the same for a first attempt, a hedge or a replay.

Nothing that the caller wrote for one model may defeat another, and nothing that a variant sets
may loosen the caller's privacy limits.
"""

from functools import partial
from typing import Any

from msgspec import Struct

from understudy.policies.config.services import Upstream
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS
from understudy.policies.wire.base import WireFormat

_CHOOSES_THE_MODEL = ("models", "fallbacks", "route")
# Without one of these, a server would be answering a different question.
_PART_OF_THE_QUESTION = (
    *("previous_response_id", "conversation", "prompt", "plugins", "web_search_options"),
    *("mcp_servers", "container"),
)
_PROVIDER_PINS = ("order", "only", "allow_fallbacks", "quantizations", "max_price")
_PRIVACY_LIMITS = {"zdr": True, "data_collection": "deny", "tee": True}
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


def can_serve(request: Request, upstream: Upstream) -> bool:
    if upstream.is_openrouter:
        return True
    # A preset's prompt and privacy limits are known only to OpenRouter.
    return (
        request.wire.name in upstream.formats
        and all(limit in upstream.honours for limit in privacy_limits(request.body))
        and not preset_of(request.body)
        and all(
            key in upstream.extra_fields for key in _PART_OF_THE_QUESTION if request.body.get(key)
        )
    )


def privacy_limits(body: JsonObject) -> JsonObject:
    provider = mapping(body.get("provider"))
    return {key: strict for key, strict in _PRIVACY_LIMITS.items() if provider.get(key) == strict}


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
        body = _with_params(wire, body, variant.params)
    if variant.system_prompt is not None:
        body = wire.with_system_prompt(body, variant.system_prompt)
    if variant.response_schema is not None:
        body = wire.with_response_schema(body, variant.response_schema)
    body = wire.without_signed_reasoning(body, partial(_is_foreign, variant, request.home_lab))
    if upstream.is_openrouter:
        return body
    understood = wire.standard_fields.union(upstream.extra_fields, variant.params)
    return wire.with_standard_turns({key: body[key] for key in body if key in understood})


def preset_of(body: JsonObject) -> Any:
    return str(body.get("model")).partition("@preset/")[2] or body.get("preset")


def _provider(request: Request, variant: Variant) -> JsonObject:
    provider = mapping(request.body.get("provider"))
    if variant.model != request.pinned_model:
        provider = {key: value for key, value in provider.items() if key not in _PROVIDER_PINS}
    own = variant.params.get("provider", {})
    merged = {} if own is None else provider | own
    kept = {key: value for key, value in merged.items() if value is not None}
    return kept | privacy_limits(request.body)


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
