"""Turns a live request into a case that only lacks its label."""

from msgspec.structs import replace

from understudy.evaluation.samples.sample import Exchange
from understudy.evaluation.scoring.cases import MISSING, Case
from understudy.evaluation.scoring.transcript import arguments_of
from understudy.policies.answers import Outcome
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire import FORMATS
from understudy.policies.wire.rendering import Request


def case_from_sample(sample_id: str, exchange: Exchange, outcome: Outcome) -> JsonObject:
    """One line of a cases file. `exchange` must be a stored one, and so sanitized."""
    answer = exchange.answer
    # The route's name is no model, and a provider pin is for the model that it was written for.
    request = exchange.request | ({"model": exchange.pinned_model} if exchange.pinned_model else {})
    if "@preset/" in str(exchange.request.get("model")):
        request["preset"] = exchange.request["model"].partition("@preset/")[2]
    return {
        "id": sample_id,
        "tags": ["live", outcome.value],
        "input": ["", *FORMATS[exchange.format].user_messages(request)][-1],
        "answerable": True,
        "expected": {},
        "observed": {
            "outcome": outcome.value,
            "served_by": exchange.served_by,
            "text": (answer.text or answer.refusal) if answer else None,
            "tool_calls": [
                {"name": call.name, "arguments": arguments_of(call)}
                for call in (answer.tool_calls if answer else ())
            ],
        },
        "format": exchange.format,
        "request": request,
    }


def with_sample_privacy(case: Case, request: Request) -> Request:
    """A user's words go only to providers that do not keep them, as in a shadow replay."""
    if case.get("observed") is MISSING or case.get("request") is MISSING:
        return request
    provider = {"data_collection": "deny"} | mapping(request.body.get("provider"))
    return replace(request, body=request.body | {"provider": provider})
