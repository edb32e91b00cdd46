"""The replies that involve no generation: models, endpoints, the key and embeddings."""

import hashlib
from collections.abc import Mapping
from decimal import Decimal

from understudy.gateway.simulator.generation import Bill
from understudy.gateway.simulator.scenario import ANY_MODEL, Endpoint, ListPrice, Model, TokenPrices
from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

_ARCHITECTURE = {
    "modality": "text->text",
    "input_modalities": ["text"],
    "output_modalities": ["text"],
    "tokenizer": "Other",
    "instruct_type": None,
}


def models_body(models: Mapping[str, Model]) -> JsonObject:
    data = [_listing(name, model) for name, model in models.items() if name != ANY_MODEL]
    return {"data": data, "total_count": len(data), "links": {"next": None}}


def endpoints_body(model_id: str, model: Model) -> JsonObject:
    listed = () if model.alias_of else (model, *model.other_endpoints)
    endpoints = [_endpoint(model_id, endpoint) for endpoint in listed]
    return {"data": {**_identity(model_id), "endpoints": endpoints}}


def key_body(billed_usd: float) -> JsonObject:
    periods = ("usage", "usage_daily", "usage_weekly", "usage_monthly")
    data: JsonObject = {
        "label": "simulated",
        **dict.fromkeys(("limit", "limit_remaining", "limit_reset")),
        **dict.fromkeys(periods, billed_usd),
        **{f"byok_{period}": 0 for period in periods},
        **dict.fromkeys(("creator_user_id", "organization_id", "workspace_id")),
        **dict.fromkeys(("is_free_tier", "is_management_key", "is_provisioning_key"), False),
        "include_byok_in_limit": False,
        "allowed_data_regions": [],
        "budgets": [],
        "effective_budget": None,
        "free_model_daily_requests": {"limit": 1000, "used": 0, "remaining": 1000},
        "rate_limit": {"requests": -1, "interval": "10s", "note": ""},
    }
    return {"data": data}


def embeddings_body(model_id: str, inputs: object, usage: Bill) -> JsonObject:
    """Equal inputs get equal vectors, which mean nothing."""
    data = [
        {"object": "embedding", "index": index, "embedding": _vector(text)}
        for index, text in enumerate(inputs if isinstance(inputs, list) else [inputs])
    ]
    tokens = dict.fromkeys(("prompt_tokens", "total_tokens"), usage.prompt_tokens)
    billed = {**tokens, "cost": usage.cost_usd}
    return {"object": "list", "model": model_id, "data": data, "usage": billed}


def _vector(text: object) -> list[float]:
    return [byte / 128 - 1 for byte in hashlib.sha256(jsonio.encode(text)).digest()[:8]]


def _identity(model_id: str) -> JsonObject:
    return {
        "id": model_id,
        "name": model_id,
        "created": 0,
        "description": "A simulated model.",
        "architecture": _ARCHITECTURE,
    }


def _listing(model_id: str, model: Model) -> JsonObject:
    endpoints = (model, *model.other_endpoints)
    return {
        **_identity(model_id),
        "architecture": _ARCHITECTURE | {"input_modalities": model.input_modalities},
        "expiration_date": model.expiration_date and model.expiration_date.isoformat(),
        "alias_target": model.alias_of and {"slug": model.alias_of, "name": model.alias_of},
        "canonical_slug": model.reported_as or model_id,
        "context_length": model.context_length,
        "pricing": _pricing(model.price),
        "supported_parameters": sorted({p for e in endpoints for p in e.supported_parameters}),
        "top_provider": {
            "context_length": model.context_length,
            "max_completion_tokens": model.max_completion_tokens,
            "is_moderated": False,
        },
        "endpoints": ["/chat/completions", "/responses", "/messages"],
        "default_parameters": {},
        "per_request_limits": None,
        "supported_voices": None,
        "links": {"details": f"/api/v1/models/{model_id}/endpoints"},
    }


def _endpoint(model_id: str, endpoint: Endpoint) -> JsonObject:
    return {
        "name": f"{endpoint.provider} | {model_id}",
        "model_id": model_id,
        "model_name": model_id,
        "provider_name": endpoint.provider,
        "tag": endpoint.slug,
        "pricing": {**_pricing(endpoint.price), "discount": 0},
        "context_length": endpoint.context_length,
        "max_completion_tokens": endpoint.max_completion_tokens,
        "supported_parameters": endpoint.supported_parameters,
        "supports_tool_choice": dict.fromkeys(("none", "auto", "required", "function"), True),
        **dict.fromkeys(("supports_implicit_caching", "supports_diarization"), False),
        "native_tools": {},
        "status": 0,
        **dict.fromkeys(("uptime_last_5m", "uptime_last_30m", "uptime_last_1d"), 100),
        **dict.fromkeys(("latency_last_30m", "throughput_last_30m")),
        **dict.fromkeys(("quantization", "max_prompt_tokens", "service_tier")),
    }


def _pricing(price: ListPrice | None) -> JsonObject:
    if price is None:
        return {"prompt": "-1", "completion": "-1"}
    pricing = _per_token(price)
    if price.cache_read is not None:
        pricing["input_cache_read"] = _decimal(price.cache_read, -6)
    if price.request_usd:
        pricing["request"] = _decimal(price.request_usd, 0)
    if price.overrides:
        pricing["overrides"] = [
            {"min_prompt_tokens": override.min_prompt_tokens, **_per_token(override)}
            for override in price.overrides
        ]
    return pricing


def _per_token(rates: TokenPrices) -> JsonObject:
    return {"prompt": _decimal(rates.prompt, -6), "completion": _decimal(rates.completion, -6)}


def _decimal(usd: float, exponent: int) -> str:
    return f"{Decimal(str(usd)).scaleb(exponent).normalize():f}"
