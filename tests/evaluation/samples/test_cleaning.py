import json

import msgspec
import pytest
from structlog.testing import capture_logs

from tests.support.shadow import SANITIZER, chat, record
from understudy.evaluation.samples.cleaner import MAX_SAMPLE_BYTES, clean
from understudy.evaluation.samples.sample import CleanSample, Skipped, SkipReason, decode_exchange
from understudy.policies.answers import Answer, ToolCall
from understudy.policies.failures import read_failure

EMAIL = "odalys@planted.org"
ARGUMENTS = json.dumps({"to": EMAIL})
TOOL_LOOPS = {
    "chat": {
        "messages": [
            {"role": "user", "content": f"Write to {EMAIL}"},
            {
                "role": "assistant",
                "reasoning_details": [{"type": "reasoning.encrypted", "data": "SIGNED"}],
                "tool_calls": [{"id": "c", "function": {"name": "mail", "arguments": ARGUMENTS}}],
            },
            {"role": "tool", "tool_call_id": "c", "content": ARGUMENTS},
        ]
    },
    "responses": {
        "input": [
            {"role": "user", "content": f"Write to {EMAIL}"},
            {"type": "reasoning", "encrypted_content": "SIGNED"},
            {"type": "function_call", "call_id": "c", "name": "mail", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "c", "output": ARGUMENTS},
        ]
    },
    "messages": {
        "messages": [
            {"role": "user", "content": f"Write to {EMAIL}"},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": EMAIL, "signature": "SIGNED"},
                    {"type": "tool_use", "id": "c", "name": "mail", "input": {"to": EMAIL}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": ARGUMENTS}]},
        ]
    },
}


def cleaned(*arguments, **details):
    return decode_exchange(clean(record(*arguments, **details), SANITIZER).exchange)


@pytest.mark.parametrize("wire", TOOL_LOOPS)
def test_a_value_has_one_stand_in_in_text_arguments_results_and_the_answer(wire):
    answer = Answer(tool_calls=(ToolCall("d", "mail", ARGUMENTS),))

    exchange = cleaned(TOOL_LOOPS[wire], format=wire, answer=answer)

    [call] = exchange.answer.tool_calls
    stand_in, request = json.loads(call.arguments)["to"], json.dumps(exchange.request)
    assert (call.name, request.count(stand_in)) == ("mail", 3)
    assert stand_in != EMAIL
    assert exchange.lost_signed_reasoning
    assert "SIGNED" not in request


def test_identifiers_leave_the_body_and_the_text_while_other_fields_stay():
    identifiers = {
        "user": "cust-88231",
        "session_id": "sess-5521",
        "safety_identifier": "safe-771",
        "metadata": {"tenantName": "Odalys Brenwick"},
        "trace": {},
        "prompt_cache_key": "k",
    }
    text = "cust-88231 in sess-5521: ask Brenwick about Quorvex"
    kept = {"provider": {"zdr": True}, "future_knob": 7}

    exchange = cleaned(chat(text, **identifiers, **kept), user="cust-88231", redact=["Quorvex"])

    assert exchange.request.keys() == {"model", "messages", *kept}
    assert kept.items() <= exchange.request.items()
    for word in ("cust-88231", "sess-5521", "Brenwick", "Quorvex"):
        assert word not in json.dumps(exchange.request)


def test_an_error_keeps_its_reason_but_no_key_account_or_quoted_prompt():
    raw = json.dumps({"error": {"message": "Bad key sk-or-v1-TESTONLY0123456789abcdef"}})
    error = {"message": "Provider returned error", "metadata": {"raw": raw, "flagged_input": EMAIL}}

    exchange = cleaned("Hello", answer=Answer(failure=read_failure({"error": error}, 400)))

    failure = exchange.answer.failure
    assert failure.message.startswith("Provider returned error: Bad key ")
    assert "TESTONLY" not in failure.message
    assert failure.detail is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (chat([{"type": "image_url", "image_url": {"url": "x"}}]), SkipReason.MEDIA),
        (chat("News?", plugins=[{"id": "web"}]), SkipReason.SERVER_TOOLS),
        (chat("x" * MAX_SAMPLE_BYTES), SkipReason.TOO_LARGE),
    ],
    ids=["media", "server_tools", "too_large"],
)
def test_what_cannot_be_replayed_is_skipped_with_its_reason(body, reason):
    assert clean(record(body), SANITIZER) == Skipped("books", reason)


def test_a_sanitizer_that_fails_drops_the_sample_and_logs_none_of_it():
    class Broken:
        def sanitize(self, document, known_values):
            raise RecursionError(document)

    with capture_logs() as logs:
        assert clean(record(EMAIL), Broken()) == Skipped("books", SkipReason.SANITIZER_FAILED)

    assert [entry["event"] for entry in logs] == ["sanitizer_failed"]
    assert EMAIL not in str(logs)


def test_results_travel_as_a_tagged_union():
    results = [clean(record("Hi", answer=None), SANITIZER), Skipped("books", SkipReason.MEDIA)]

    encoded = msgspec.msgpack.encode(results)

    assert msgspec.msgpack.decode(encoded, type=list[CleanSample | Skipped]) == results
