import json

import pytest

from understudy.policies.answers import Usage
from understudy.policies.costs import Rates, serving_cost_usd, usage_by_size
from understudy.policies.wire import CHAT, MESSAGES, RESPONSES
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.headers import safe_headers
from understudy.policies.wire.reader import EventReader, read_whole


def whole(wire, body, status=200):
    draft = Draft()
    read_whole(wire, status, json.dumps(body).encode(), draft)
    return draft.answer()


def streamed(wire, *events):
    draft = Draft()
    reader = EventReader(wire, draft, 2**20)
    reader.feed("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())
    return draft.answer()


CACHE = {"cached_tokens": 70, "cache_write_tokens": 20}
APART = {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20}
START = {"type": "message_start", "message": {"model": "m", "usage": APART | {"output_tokens": 1}}}


@pytest.mark.parametrize(
    ("wire", "usage"),
    [
        (CHAT, {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": CACHE}),
        (RESPONSES, {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": CACHE}),
        (MESSAGES, APART | {"output_tokens": 5}),
    ],
)
def test_every_format_counts_the_cache_within_the_input(wire, usage):
    answer = whole(wire, {"choices": [], "output": [], "content": [], "usage": usage})

    assert answer.usage == Usage(100, 5, None, 70, 20)


@pytest.mark.parametrize(
    "again", [{}, APART, {"input_tokens": 10}, dict.fromkeys(APART), dict.fromkeys(APART, 0)]
)
def test_the_end_of_a_messages_stream_need_not_repeat_its_input(again):
    end = {"delta": {"stop_reason": "end_turn"}, "usage": again | {"output_tokens": 5}}

    answer = streamed(MESSAGES, START, {"type": "message_delta", **end})

    assert answer.usage == Usage(100, 5, None, 70, 20)


def test_a_stream_that_is_closed_early_has_not_given_its_total():
    assert streamed(MESSAGES, START).usage.is_partial


def test_tokens_that_are_listed_apart_are_counted():
    steps = [{"type": kind, "input_tokens": 50, "output_tokens": 7} for kind in ("compaction", "x")]
    compacted = {"input_tokens": 10, "output_tokens": 5, "iterations": steps}
    thinking = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 915}

    assert whole(MESSAGES, {"content": [], "usage": compacted}).usage == Usage(60, 12, None)
    assert whole(CHAT, {"choices": [], "usage": thinking}).usage == Usage(10, 905, None)


def test_a_price_of_the_cache_that_is_not_known_is_never_too_low():
    usage = Usage(100, 0, None, 70, 20, hour_write_tokens=4)

    assert Rates(1, 0).cost_usd(usage) == 10 + 70 + 16 * 1.25 + 4 * 2
    assert not Rates(1, 0).covers(usage)


def test_an_image_is_not_guessed_at_by_its_length():
    assert usage_by_size(b"x" * 400 + b" " + b"QUJD" * 10**5, 40, None) == Usage(1100, 10, None)


IMPLICIT = Rates(1, 0, cache_read_token_usd=0.1)
ON_REQUEST = Rates(1, 0, cache_read_token_usd=0.1, cache_write_token_usd=1.25)


@pytest.mark.parametrize(
    ("rates", "read", "written", "usd"),
    [
        (IMPLICIT, 0, 0, 28),
        (IMPLICIT, 100, 0, 28),
        (Rates(1, 0), 0, 0, 100),
        (ON_REQUEST, 0, 100, 33),
        (ON_REQUEST, 100, 0, 33),
        # The request has no cache markers, so it would be as cold live.
        (ON_REQUEST, 0, 0, 100),
    ],
)
def test_a_replay_is_priced_at_the_live_requests_share_of_cache(rates, read, written, usd):
    usage, live = Usage(100, 0, None, read, written), Usage(1000, 0, None, 800)
    tariffs = [Rates(50, 0), rates]

    assert serving_cost_usd(usage, rates.cost_usd(usage), tariffs, live) == pytest.approx(usd)


def test_the_provider_is_read_wherever_it_is_named():
    offered = [{"provider": "A", "selected": False}, {"provider": "B", "selected": True}]
    routing = {"openrouter_metadata": {"endpoints": {"available": offered}}}
    ending = {"type": "response.completed", "response": {"model": "m", **routing}}
    answers = [
        whole(CHAT, {"choices": [], "provider": "B"}),
        whole(CHAT, {"error": {"metadata": {"provider_name": "B"}}}, 502),
        streamed(RESPONSES, ending),
        streamed(MESSAGES, START, {"type": "message_stop", **routing}),
    ]

    assert [(each.provider, each.model) for each in answers] == [("B", "")] * 2 + [("B", "m")] * 2
    assert whole(CHAT, {"choices": [], "provider": "\x1b[2J", "model": {}}).provider == ""


def namespace(*tools):
    return {"type": "namespace", "name": "crm", "tools": list(tools)}


@pytest.mark.parametrize(
    ("body", "runs"),
    [
        ({"plugins": [{"id": "response-healing"}, {"id": "file-parser"}]}, False),
        ({"plugins": [{"id": "response-healing"}, {"id": "web"}]}, True),
        ({"plugins": [{"id": "file-parser"}], "input": [{"type": "input_file"}]}, True),
        ({"tools": [namespace({"type": "function"}), {"type": "apply_patch"}]}, False),
        ({"tools": [namespace({"type": "mcp"})]}, True),
        ({"tools": [{"type": "bash_20250124"}, {"type": "shell"}]}, False),
        ({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, True),
        ({"tools": [{"type": "tool_search", "execution": "client"}]}, False),
        ({"tools": [{"type": "tool_search"}]}, True),
        ({"tools": [{"type": "bash_code_execution_20250825"}]}, True),
    ],
)
def test_only_what_the_server_runs_is_a_server_tool(body, runs):
    assert RESPONSES.runs_server_tools(body) is runs


def test_a_clients_built_in_tool_is_offered_and_called_like_any_other():
    tools = [namespace({"name": "find", "parameters": {}}), {"type": "apply_patch"}]
    item = {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "a"}}
    events = [
        {"type": "response.output_text.delta", "delta": "Patching."},
        {"type": "response.output_item.done", "item": item},
    ]

    assert RESPONSES.tool_schemas({"tools": tools}) == {"find": {}, "apply_patch_call": None}
    for answer in (whole(RESPONSES, {"output": [item]}), streamed(RESPONSES, *events)):
        [call] = answer.tool_calls
        assert (call.name, call.arguments) == ("apply_patch_call", '{"path":"a"}')


def test_only_dated_flags_are_safe_to_store():
    sent = [
        ("anthropic-beta", "context-1m-2025-08-07, sk-ant-secret"),
        ("Anthropic-Beta", "claude-code-20250219"),
        ("anthropic-version", "ann@example.com"),
        ("x-title", "2023-06-01"),
    ]

    assert safe_headers(sent) == {"anthropic-beta": "context-1m-2025-08-07,claude-code-20250219"}
