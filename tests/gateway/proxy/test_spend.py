"""What is booked for a further upstream, which reports tokens at most, and what a sample keeps."""

import json

import pytest

from tests.support.shadow import SANITIZER, keep_records, make_policy
from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.samples.lookup import iter_exchanges
from understudy.evaluation.suites.sample_cases import case_from_sample
from understudy.policies.answers import Outcome

PRICE = {"input_usd_per_million": 1e6, "output_usd_per_million": 2e6}
TEXT = {"choices": [{"delta": {"content": "Four"}, "finish_reason": "stop"}]}
USAGE = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}


def events(*data):
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in data) + "data: [DONE]\n\n"
    return {"raw": {"body": body, "content_type": "text/event-stream"}}


@pytest.fixture
def direct(gateway):
    def start(model, **price):
        upstreams = {
            "direct": {"formats": ["chat", "messages"], "prices": {"a/first": PRICE | price}}
        }
        variants = {"own": {"model": "a/first", "upstream": "direct"}}
        return gateway(model, upstreams=upstreams, primary="own", variants=variants)

    return start


def booked(got):
    [attempt] = got.record.attempts
    return attempt.input_tokens, pytest.approx(attempt.cost_usd), attempt.cost_is_estimate


@pytest.mark.parametrize(
    ("price", "usd", "is_estimate"),
    [({}, 25_010, True), ({"cache_write_usd_per_million": 3e6}, 60_010, False)],
)
def test_what_is_written_to_the_cache_is_counted_and_priced(direct, price, usd, is_estimate):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 20_000}
    reply = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": usage}
    gateway = direct({"raw": {"body": json.dumps(reply)}}, **price)

    assert booked(gateway.ask(path="/messages")) == (20_010, usd, is_estimate)
    assert gateway.simulator.calls[0].headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize("asks", [False, True])
def test_a_stream_is_asked_for_its_usage_which_only_a_caller_that_asked_sees(direct, asks):
    gateway = direct(events(TEXT, USAGE))

    got = gateway.ask(stream=True, stream_options={"include_usage": asks})

    assert gateway.links()[0].body["stream_options"] == {"include_usage": True}
    assert booked(got) == (10, 12, False)
    assert (b"usage" in got.body, got.body.endswith(b"[DONE]\n\n")) == (asks, True)


def test_a_server_that_refuses_to_be_asked_still_serves_and_is_not_free(direct):
    gateway = direct({"script": [422, events(TEXT), events(TEXT)]})

    first, second = gateway.ask(stream=True), gateway.ask(stream=True)

    assert ["stream_options" in link.body for link in gateway.links()] == [True, False, False]
    assert first.attempts == second.attempts == ["own first ok"]
    assert second.record.attempts[0].cost_usd > 10 and second.record.attempts[0].cost_is_estimate


def test_a_sample_keeps_what_a_rescue_hid_and_the_headers_that_matter(gateway, sqlite_store):
    own = {"text": "Ask jo.kerr@mail.org", "provider": "P"}
    route = {"answer": {"requires": "[0]"}, "sample": {"percent": 100}}
    headers = {"anthropic-beta": "context-1m-2025-08-07", "x-title": "Jo's app"}
    record = gateway(own, {"json": [1]}, **route).ask(headers=headers).record
    record.route = "books"

    keep_records(sqlite_store, [record], make_policy())

    assert (record.attempts[0].provider, record.attempts[0].answering_model) == ("P", "a/first")
    assert b"jo.kerr" not in clean(record, SANITIZER).exchange
    for outcome in (Outcome.INVALID, Outcome.OK):
        [found] = iter_exchanges(sqlite_store, "books", 0, outcome=outcome, user=None)
    case = case_from_sample(*found)
    assert case["tags"] == ["live", "ok", "invalid"]
    assert case["observed"]["first_choice"]["text"].startswith("Ask ")
    assert case["request_headers"] == {"anthropic-beta": "context-1m-2025-08-07"}


def test_reasoning_is_paid_for_although_its_stream_is_cut(direct):
    gateway = direct(events({"choices": [{"delta": {"reasoning": "hmm " * 5000}}]}))

    assert gateway.ask(stream=True).record.attempts[0].cost_usd >= 2 * 5000


def test_a_call_that_is_left_before_any_bill_is_booked_with_the_first(gateway):
    served = gateway({"latency_ms": 1000, "price": {"prompt": 1, "completion": 4}}, fallback=[])

    served.ask(leave_ms=500)
    served.ask()
    served.ask()

    left, first, second = (record.attempts[0] for record in served.records)
    assert (first.cost_is_estimate, second.cost_is_estimate) == (True, False)
    assert left.cost_usd + first.cost_usd == pytest.approx(2 * second.cost_usd, rel=0.2)
