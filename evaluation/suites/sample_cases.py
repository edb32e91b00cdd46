"""Turns a live request into a case that only lacks its label."""

from msgspec.structs import replace

from understudy.evaluation.samples.sample import Exchange
from understudy.evaluation.scoring.cases import MISSING, Case
from understudy.evaluation.scoring.transcript import arguments_of
from understudy.policies.answers import Answer, Outcome
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire import FORMATS
from understudy.policies.wire.headers import safe_headers
from understudy.policies.wire.rendering import Request

_HEADERS = "request_headers"


def case_from_sample(sample_id: str, exchange: Exchange, outcome: Outcome | None) -> JsonObject:
    """One line of a cases file. `exchange` must be a stored one, and so sanitized."""
    # The route's name is no model, and a provider pin is for the model that it was written for.
    request = exchange.request | ({"model": exchange.pinned_model} if exchange.pinned_model else {})
    if "@preset/" in str(exchange.request.get("model")):
        request["preset"] = exchange.request["model"].partition("@preset/")[2]
    observed = observed_fields(outcome, exchange.answer) | {"served_by": exchange.served_by}
    outcomes = [outcome]
    if first := exchange.first_choice:
        observed["first_choice"] = {"variant": first.variant} | observed_fields(
            first.outcome, first.answer
        )
        outcomes.append(first.outcome)
    return {
        "id": sample_id,
        "tags": ["live", *dict.fromkeys(each.value for each in outcomes if each)],
        "input": ["", *FORMATS[exchange.format].user_messages(request)][-1],
        "answerable": True,
        "expected": {},
        "observed": observed,
        "format": exchange.format,
        "request": request,
    } | ({_HEADERS: exchange.headers} if exchange.headers else {})


def observed_fields(outcome: Outcome | None, answer: Answer | None) -> JsonObject:
    return {
        "outcome": outcome and outcome.value,
        "text": (answer.text or answer.refusal) if answer else None,
        "tool_calls": [
            {"name": call.name, "arguments": arguments_of(call)}
            for call in (answer.tool_calls if answer else ())
        ],
    }


def headers_of(case: Case) -> dict[str, str]:
    return safe_headers(mapping(case.structure(_HEADERS)).items())


def is_from_sample(case: Case) -> bool:
    return case.get("observed") is not MISSING and case.get("request") is not MISSING


def with_sample_privacy(case: Case, request: Request) -> Request:
    """A user's words go only to providers that do not keep them, as in a shadow replay."""
    if not is_from_sample(case):
        return request
    provider = {"data_collection": "deny"} | mapping(request.body.get("provider"))
    return replace(request, body=request.body | {"provider": provider})
