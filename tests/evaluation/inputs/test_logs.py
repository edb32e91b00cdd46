import gzip
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import logs
from tests.support.logs import ANSWER, AT, write_csv, write_jsonl
from tests.support.shadow import chat
from understudy.evaluation.inputs.logs import logged_in, read_logs, time_of
from understudy.evaluation.inputs.requests import Logged
from understudy.evaluation.inputs.rows import FileRow, read_rows
from understudy.policies.errors import ConfigError


def read(*paths):
    return [logged for _, logged in read_logs(paths)]


def one(row):
    [(_, logged)] = logged_in(lambda: [FileRow("log:1", row)])
    return logged


def write_gzipped_list(path, rows):
    path.write_bytes(gzip.compress(b"\xef\xbb\xbf" + json.dumps(rows, indent=2).encode()))
    return path


@pytest.mark.parametrize("shape", logs.SHAPES)
def test_each_log_gives_the_request_as_sent_and_its_answer_in_any_kind_of_file(tmp_path, shape):
    rows = shape(1) + shape(2)
    for path in (
        write_jsonl(tmp_path / "export", rows),
        write_csv(tmp_path / "log.CSV", rows),
        write_gzipped_list(tmp_path / "log.json.gz", rows),
    ):
        first, second = read(path)

        assert {key: it for key, it in first.body.items() if key != "user"} == logs.body(1)
        assert second.body["messages"] == logs.messages(2)
        assert first.answer.text == ANSWER["content"]
        if shape not in (logs.fine_tuning, logs.preference):
            assert (first.user, time_of("", first.when), first.session) == ("reader-1", AT, None)
        if shape in logs.EXPORTS:
            assert first.answer.usage.cost_usd == 0.002


def test_pages_of_an_api_are_read_and_its_spans_and_embeddings_told_apart(tmp_path):
    [call] = logs.langfuse(1)
    others = [call | {"type": "SPAN"}, call | {"model": "text-embedding-3-small", "input": "a"}]
    others.append({"id": "t", "timestamp": AT, "bookmarked": False, "input": "Hi", "output": "Yes"})
    pages = [{"data": [call, *others], "meta": {"page": 1}}, {"data": logs.langfuse(2)}]

    found = read(write_jsonl(tmp_path / "pages.json", pages))

    assert [getattr(it, "cause", "read") for it in found] == ["read", *["not_chat"] * 3, "read"]


def test_langfuses_cached_and_reasoning_tokens_are_counted():
    details = {"input": 7, "input_cached_tokens": 3, "output": 5, "output_reasoning_tokens": 15}

    usage = one(logs.langfuse(1)[0] | {"usageDetails": details | {"total": 30}}).answer.usage

    assert (usage.input_tokens, usage.output_tokens) == (10, 20)


CALL = {"id": "call_a81Kx0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": CALL["id"], "content": "found"}
ASK = {"role": "user", "content": "Which?"}
NEXT = {"role": "user", "content": "Thanks. Another?"}
PREFILL = {"role": "assistant", "content": "It is"}
PARSED = {"role": "assistant", "content": '{"a": 1}'}


@pytest.mark.parametrize(
    ("turns", "output", "sent"),
    [
        ([ASK, CALLING, RESULT, ANSWER], CALLING, [ASK]),
        ([ASK, CALLING, RESULT, ANSWER], ANSWER, [ASK, CALLING, RESULT]),
        ([ASK, CALLING, RESULT, ANSWER], None, [ASK, CALLING, RESULT]),
        ([ASK, ANSWER, ASK], ANSWER, [ASK, ANSWER, ASK]),
        ([ASK, PREFILL], " the whale.", [ASK, PREFILL]),
        ([ASK, PREFILL, ANSWER], ANSWER, [ASK]),
        ([ASK, ANSWER | {"role": "Assistant"}], None, [ASK]),
        ([ASK, PARSED], {"a": 1}, [ASK]),
        ([ASK, PARSED], PARSED | {"content": {"a": 1}}, [ASK]),
        ([ASK, PARSED | {"content": '{"a": "\\u00e9", "b": 9.50}'}], {"b": 9.5, "a": "é"}, [ASK]),
        ([ASK, PARSED | {"content": '```json\n{"a": 1}\n```'}], {"a": 1}, [ASK]),
        ([ASK, ANSWER], f"<think>A whale?</think>{ANSWER['content']}", [ASK]),
        ([ASK, ANSWER, NEXT], ANSWER, [ASK]),
        ([ASK, PARSED, NEXT], PARSED, [ASK]),
        ([ASK, ANSWER, NEXT, PARSED], ANSWER, [ASK]),
        ([ASK, PARSED | {"content": "Billing."}], {"label": "billing"}, [ASK]),
    ],
)
def test_the_logged_answer_leaves_the_prompt_and_earlier_ones_stay(turns, output, sent):
    assert one(logs.langfuse(1)[0] | {"input": turns, "output": output}).body["messages"] == sent


LABELS = ["spam", "ham", "ham", "spam", "ham", "ham"]
EXAMPLES = ["Win a prize", "spam", "Lunch at noon?", "ham"]


@pytest.mark.parametrize(
    ("logged_texts", "sent_texts"),
    [
        # The label and the next message were appended, or else the whole conversation was.
        (lambda n: [f"Mail {n}", LABELS[n], f"Mail {n + 1}"], lambda n: [f"Mail {n}"]),
        (lambda n: [f"Mail {n}", LABELS[n], "Why?", "Its tone"], lambda n: [f"Mail {n}"]),
        (lambda n: [*EXAMPLES, f"Mail {n}", LABELS[n], "Next"], lambda n: [*EXAMPLES, f"Mail {n}"]),
        # Fixed examples, retrieved ones and earlier turns have the same labels by chance.
        (lambda n: [*EXAMPLES, f"Mail {n}"], None),
        (lambda n: [f"Like mail {n}", LABELS[max(n, 1)], f"Mail {n}"], None),
        (lambda n: [it for k in range(n + 1) for it in (f"Mail {k}", LABELS[k])][:-1], None),
    ],
)
def test_a_label_leaves_the_prompt_only_where_the_log_shows_that_it_is_the_answer(
    tmp_path, logged_texts, sent_texts
):
    def turns(texts):
        return [{"role": "system", "content": "Say spam or ham."}, *chat(*texts)["messages"]]

    rows = [
        {"id": n, "messages": turns(logged_texts(n)), "response": label}
        for n, label in enumerate(LABELS)
    ]

    found = read(write_jsonl(tmp_path / "log.jsonl", [*rows, *logs.plain(1)]))

    assert {int(it.id): it.body["messages"] for it in found if it.id} == {
        n: turns((sent_texts or logged_texts)(n)) for n in range(len(LABELS))
    }


def test_an_example_stays_though_every_request_got_its_answer(tmp_path):
    rows = [chat("Hm", "I found no such book", f"No. {n}") for n in range(3)]
    answered = [row | {"response": "I found no such book"} for row in rows]

    assert [it.body for it in read(write_jsonl(tmp_path / "log.jsonl", answered))] == rows


def test_a_system_prompt_that_the_logger_made_a_turn_goes_back_where_messages_has_it():
    params = {"max_tokens": 9, "tools": [{"name": "f", "input_schema": {}}]}
    logged = one(
        logs.litellm(1)[0] | {"call_type": "anthropic_messages", "model_parameters": params}
    )

    assert (logged.wire.name, logged.body["system"]) == ("messages", logs.SYSTEM["content"])
    assert logged.body["messages"] == logs.messages(1)[1:]


LIMITS = {"zdr": True, "only": ["azure"]}
EXTRA = {"extra_body": {"provider": LIMITS}}


@pytest.mark.parametrize(
    "row",
    [
        logs.plain(1)[0] | EXTRA | {"provider": "openrouter"},
        logs.plain(1)[0] | {"provider": LIMITS, "extra_body": {"provider": {"zdr": False}}},
        logs.plain(1)[0] | {"params": json.dumps(EXTRA)},
        {"request": logs.body(1) | EXTRA | {"api_key": "secret", "timeout": 30}},
        {"request": logs.body(1)} | EXTRA,
        logs.litellm(1)[0] | {"model_parameters": EXTRA},
        logs.litellm_spend(1)[0] | {"proxy_server_request": logs.body(1) | EXTRA},
        logs.langfuse(1)[0] | {"modelParameters": EXTRA},
        logs.helicone(1)[0] | {"request_body": logs.body(1) | EXTRA},
    ],
)
def test_a_privacy_limit_is_kept_wherever_the_log_has_it(row):
    body = one(row).body

    assert body["provider"] == LIMITS
    assert not body.keys() & {"extra_body", "api_key", "timeout"}


def test_a_home_made_logs_system_prompt_and_parameters_are_kept():
    for question in ({"input": "Which?"}, {"messages": [ASK]}):
        logged = one({"system_prompt": "Be brief.", "params": {"temperature": 0}} | question)

        assert logged.wire.system_prompt(logged.body).strip() == "Be brief."
        assert logged.body["temperature"] == 0


@pytest.mark.parametrize(
    "calls",
    [
        {"additional_kwargs": {"tool_calls": [CALL]}},
        {"tool_calls": [{"name": "f", "args": {}, "id": CALL["id"], "type": "tool_call"}]},
    ],
)
def test_langchains_tools_and_calls_are_read_as_they_were_sent(calls):
    calling = {"role": "assistant", "content": None} | calls
    tool = {"role": "tool", "content": logs.TOOLS[0]}

    first = one(logs.langfuse(1)[0] | {"input": [ASK, tool], "output": calling})
    second = one(logs.langfuse(1)[0] | {"input": [ASK, calling, RESULT, tool]})

    assert (first.body["messages"], first.body["tools"]) == ([ASK], logs.TOOLS)
    assert [call.name for call in first.answer.tool_calls] == ["f"]
    assert second.body["messages"] == [ASK, CALLING, RESULT]
    found = {"role": "tool", "content": {"name": "Dune"}}
    assert "tools" not in one(logs.langfuse(1)[0] | {"input": [ASK, calling, found]}).body


def test_a_logged_stream_gives_its_text_and_a_cut_one_a_failure():
    chunks = [{"choices": [{"delta": {"content": text}}]} for text in ("Du", "ne")]
    events = "".join(f"data: {json.dumps(it)}\n\n" for it in chunks)

    whole, listed, cut = (
        one({"messages": [ASK], "response": it}).answer
        for it in (f"{events}data: [DONE]\n\n", chunks, events)
    )

    assert [(it.text, it.failure) for it in (whole, listed)] == [("Dune", None)] * 2
    assert cut.failure


def test_the_other_two_formats_are_recognised_with_their_answers():
    used = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {"q": 1}}
    anthropic = one(
        {
            "request": {"system": "Be brief.", "messages": [ASK], "max_tokens": 9},
            "response": {"role": "assistant", "content": [used], "stop_reason": "tool_use"},
        }
    )
    item = {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"q":1}'}
    responses = one({"model": "m", "instructions": "Be brief.", "input": [ASK, item]})

    assert (anthropic.wire.name, responses.wire.name) == ("messages", "responses")
    assert responses.body["input"] == [ASK]
    for logged in (anthropic, responses):
        assert [(it.name, it.arguments) for it in logged.answer.tool_calls] == [("f", '{"q":1}')]


def test_json_that_was_cut_short_or_saved_as_python_is_not_taken_for_text():
    [row] = logs.langfuse_blob(1)

    for name in ("input", "output", "model_parameters"):
        for damaged in (row[name][:-3], repr(json.loads(row[name]))):
            assert f"{name} is not valid JSON" in one(row | {name: damaged}).problem
    assert "is not valid JSON" in one(row | {"model_parameters": "temperature=0"}).problem
    assert one(row | {"output": '{"books": ['}).answer.text == '{"books": ['


def test_a_failed_call_is_read_as_a_failure():
    failed = {"status": "failure", "error_str": "Too many", "response": {}}
    logged = one(logs.litellm(1)[0] | failed | {"error_information": {"error_code": "429"}})

    assert (logged.answer.failure.status, logged.answer.failure.message) == (429, "Too many")
    for failed in ({"status": 500, "response": {"error": "Down"}}, {"error": "Down"}):
        failure = one({"messages": [ASK]} | failed).answer.failure
        assert (failure.status, failure.message) == (500, "Down")


def test_helicones_notes_are_not_taken_for_an_answer():
    notes = {"helicone_error": "error parsing response"}, {"model": logs.MODEL}

    for changed in ({"response_status": -3}, *({"response_body": it} for it in notes)):
        assert one(logs.helicone(1)[0] | changed).answer is None


def test_a_batch_is_joined_in_parts_and_two_batches_are_never_mixed(tmp_path):
    lines = [logs.batch(n) for n in range(20)]
    for n, (output, _) in enumerate(lines):
        output["response"]["body"] = {"choices": [{"message": {"content": f"answer {n}"}}]}
    outputs = write_jsonl(tmp_path / "out.jsonl", [output for output, _ in reversed(lines)])
    inputs = write_jsonl(tmp_path / "in.jsonl", [request for _, request in lines])

    with mock.patch("understudy.evaluation.inputs.logs._HELD_BYTES", 1000):
        found = {it.id: it.answer.text for it in read(inputs, outputs)}

    assert found == {f"r-{n}": f"answer {n}" for n in range(20)}
    with pytest.raises(ConfigError, match=r"other\.jsonl:1: the custom_id 'r-3' is also at"):
        read(inputs, outputs, write_jsonl(tmp_path / "other.jsonl", logs.batch(3)[1:]))


@pytest.mark.parametrize(
    "when",
    [AT * 1000, str(AT), "2026/05/28 20:26:40", "28.05.2026 20:26:40", "May 28, 2026 8:26:40 PM"],
)
def test_a_time_is_read_however_it_is_spelled(when):
    assert time_of("log:1", when) == AT


def test_a_date_that_could_be_two_is_refused_and_what_is_no_date_is_not_guessed():
    assert [time_of("log:1", it) for it in ("soon", 12, "10:30", 46170.5)] == [None] * 4
    with pytest.raises(ConfigError, match="log:2: the date '03/12/2026' could have its day"):
        time_of("log:2", "03/12/2026")


def test_a_broken_line_costs_only_itself(tmp_path):
    path = tmp_path / "app.log"
    path.write_text(
        'Export of May\n{"a": 1}\n{"a": [\n{"a": 3}\n[INFO] 2 done\n"b": {"c": 1}}\n{"a": 4}\n{"a'
    )

    found = [(row.place.rpartition(":")[2], row.fields) for row in read_rows(path, ())]

    assert [each for each in found if isinstance(each[1], dict)] == [
        ("2", {"a": 1}),
        ("4", {"a": 3}),
        ("7", {"a": 4}),
    ]
    assert [line for line, fields in found if not isinstance(fields, dict)] == [
        "1",
        "3",
        "5",
        "6",
        "8",
    ]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2**40) | st.text(max_size=9),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["role", "content", "type", "choices", "message", "tool_calls", "output"]
            ),
            inner | st.sampled_from(["assistant", "function_call", "tool_use"]),
            max_size=3,
        )
    ),
    max_leaves=8,
)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.fixed_dictionaries({"v": VALUES}), max_size=5), st.integers(4, 40), st.booleans()
)
def test_rows_are_the_same_wherever_a_read_ends(tmp_path_factory, rows, chunk, as_list):
    path = tmp_path_factory.getbasetemp() / "rows.json"
    path.write_text(json.dumps(rows) if as_list else "\n".join(map(json.dumps, rows)))

    with mock.patch("understudy.evaluation.inputs.rows._CHUNK", chunk):
        assert [row.fields for row in read_rows(path, ())] == rows


@settings(max_examples=120, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(logs.SHAPES), st.integers(0, 99), VALUES)
def test_any_value_in_any_field_gives_a_request_or_a_reason(shape, position, value):
    row = shape(1)[-1]
    found = one(row | {list(row)[position % len(row)]: value})

    assert found.wire.turns(found.body) if isinstance(found, Logged) else found.problem
