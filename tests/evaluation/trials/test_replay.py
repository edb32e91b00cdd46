import json

import pytest

from tests.support.shadow import NEW, OLD, Lab, chat, questions, record, stored_bytes
from tests.support.simulator import simulate
from understudy.evaluation.calls.spend import spend_by_day
from understudy.evaluation.trials.counts import SampleCounts
from understudy.evaluation.trials.trial import load_texts
from understudy.policies.answers import Answer, Outcome, ToolCall

pytestmark = pytest.mark.anyio

YEAR = {"type": "object", "properties": {"year": {"type": "integer"}}, "required": ["year"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": YEAR}} for name in ("find", "buy")
]


@pytest.fixture
def upstream():
    with simulate() as simulator:
        yield simulator


async def test_one_replay_of_the_incumbent_serves_every_candidate(store, upstream):
    upstream.set_model(NEW, {"fault": "blank"})
    lab = Lab(store, upstream, shadow={"candidates": [NEW, OLD]}, split={"lab/held": 10})

    await lab.score(questions(30), NEW, "lab/held")

    assert [len(upstream.calls_to(model)) for model in (OLD, NEW, "lab/held")] == [30, 30, 30]
    assert {(p.incumbent.outcome, p.candidate.outcome) for p in lab.pairs()} == {("ok", "empty")}
    assert [p.incumbent for p in lab.pairs()] == [p.incumbent for p in lab.pairs("lab/held")]
    assert [(len(each.replays), each.pairs) for each in lab.scored] == [(3, 2)] * 30
    days = spend_by_day(store, "books", since=0)
    assert sum(day.settled_usd for day in days) == pytest.approx(upstream.billed_usd)
    assert sum(day.reserved_usd for day in days) == 0


async def test_the_sides_run_together_in_random_order_within_the_concurrency(
    sqlite_store, upstream
):
    for model in (OLD, NEW):
        upstream.set_model(model, {"latency_ms": 15})
    lab = Lab(sqlite_store, upstream, shadow={"concurrency": 2})

    await lab.score(questions(30))

    firsts = {}
    for call in upstream.calls:
        if call.method == "POST":
            firsts.setdefault(call.body["messages"][0]["content"], call.model)
    assert set(firsts.values()) == {OLD, NEW}
    assert 2 < upstream.peak_open_calls <= 4


async def test_a_replay_is_the_request_as_that_variant_would_send_it(sqlite_store, upstream):
    variants = {"new": {"model": NEW, "params": {"temperature": None, "seed": 1}}}
    lab = Lab(sqlite_store, upstream, variants=variants, shadow={"candidates": "new"})
    extras = {"provider": {"zdr": True}, "future_knob": 7}

    await lab.score([record(chat("Dune?", temperature=0.5, models=["x/y"], **extras))], "new")

    shared = chat("Dune?", future_knob=7, max_tokens=4096)
    shared["provider"] = {"zdr": True, "data_collection": "deny"}
    assert upstream.calls_to(OLD)[0].body == shared | {"model": OLD, "temperature": 0.5}
    assert upstream.calls_to(NEW)[0].body == shared | {"model": NEW, "seed": 1}


async def test_another_upstream_is_priced_by_the_policy_and_kept_from_private_requests(
    sqlite_store, upstream
):
    prices = {"small": {"input_usd_per_million": 1, "output_usd_per_million": 4}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    reply = {"choices": [{"message": {"content": "Yes"}}], "usage": usage}
    upstream.set_model("small", {"raw": {"body": json.dumps(reply)}})
    lab = Lab(
        sqlite_store,
        upstream,
        upstreams={"local": {"base_url": upstream.base_url, "prices": prices}},
        variants={"new": {"model": "small", "upstream": "local"}},
        shadow={"candidates": "new"},
    )

    await lab.score([record("Dune?"), record(chat("Emma?", provider={"zdr": True}))], "new")

    assert lab.buckets("new") == SampleCounts(1, 0, {"cannot_serve": 1})
    assert "provider" not in upstream.calls_to("small")[0].body
    assert lab.pairs("new")[0].candidate.cost_usd == pytest.approx(0.0014)


async def test_every_format_is_replayed_streamed_or_not(sqlite_store, upstream):
    bodies = {"chat": chat("A"), "responses": {"input": "B"}, "messages": chat("C", max_tokens=99)}
    lab = Lab(sqlite_store, upstream)

    await lab.score(
        record(body | {"stream": stream, "seed": int(stream), "top_p": 0.5}, format=wire, user=user)
        for stream, user in ((False, "a"), (True, "b"))
        for wire, body in bodies.items()
    )

    assert [pair.streamed for pair in lab.pairs()] == [False] * 3 + [True] * 3
    for pair in lab.pairs():
        side = pair.candidate
        assert (side.outcome, side.first_output_ms is not None) == (Outcome.OK, pair.streamed)
        assert min(side.latency_ms, side.input_tokens, side.output_tokens, side.cost_usd) > 0


async def test_validity_and_agreement_are_recorded_for_both_sides(sqlite_store, upstream):
    def model(tool, year):
        call = {"name": tool, "arguments": {"year": year}}
        return {"json": {"year": year}, "rules": [{"when": "tool", "tool_calls": [call]}]}

    upstream.set_model(OLD, model("find", 1965))
    upstream.set_model(NEW, model("buy", "long ago"))
    lab = Lab(sqlite_store, upstream, gate={"agree_on": "year"})
    wanted = {"type": "json_schema", "json_schema": {"name": "book", "schema": YEAR}}
    call = Answer(tool_calls=(ToolCall("c", "find", '{"year": 1965}'),))

    await lab.score(
        [
            record(chat("When?", response_format=wanted), answer=Answer('{"year": 1965}')),
            record(chat("Use a tool", tools=TOOLS), answer=call),
            record(chat("Its own tool call", tools=TOOLS), answer=call, served_by=NEW),
        ]
    )

    assert [
        (side.schema_valid, side.tool_calls_valid, side.agrees_on_tool, side.agrees_on_path)
        for pair in lab.pairs()
        for side in (pair.incumbent, pair.candidate)
    ] == [
        *((True, None, None, True), (False, None, None, False)),
        *((None, True, True, True), (None, False, False, False)),
        *((None, True, None, None), (None, False, None, None)),
    ]


async def test_an_answer_that_our_limit_cut_is_marked(sqlite_store, upstream):
    upstream.set_model(NEW, {"text": "word " * 500})
    lab = Lab(sqlite_store, upstream, shadow={"max_output_tokens": 100})

    await lab.score([record("Ours"), record(chat("Theirs", max_tokens=100))])

    cuts = [(p.incumbent.cut_by_our_limit, p.candidate.cut_by_our_limit) for p in lab.pairs()]
    assert cuts == [(False, True), (False, False)]


async def test_planted_values_are_in_no_byte_of_the_store_a_log_or_a_replay(
    sqlite_store, upstream, tmp_path, capfd
):
    planted = ["odalys@planted.org", "4111 1111 1111 1111", "Brenwick", "cust-88231", "Quorvex"]
    email, card, name, user, declared = planted
    key, invented = "sk-or-v1-TESTONLY0123456789abcdef", "made.up@planted.org"
    upstream.set_model(OLD, {"text": f"Write to {invented}"})
    upstream.set_model(NEW, {"error": {"status": 500, "message": f"Bad key {key}"}})
    arguments = json.dumps({"to": email})
    body = chat(f"My name is Odalys {name}, of {declared}. Mail {email}", user=user, tools=TOOLS)
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": arguments}}
    body["messages"] += [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": json.dumps({"card": card, "key": key})},
    ]
    lab = Lab(sqlite_store, upstream)

    await lab.score([record(body, answer=Answer(f"Done, {name}"), user=user, redact=[declared])])

    [text] = load_texts(sqlite_store, lab.trial(), [lab.pairs()[0].sample_id], now=0).values()
    assert text.incumbent.text.startswith("Write to ")
    replays = b"".join(call.raw_body for call in upstream.calls)
    assert b"My name is" in stored_bytes(tmp_path) and b"My name is" in replays
    everything = stored_bytes(tmp_path) + replays + "".join(capfd.readouterr()).encode()
    assert [value for value in (*planted, key, invented) if value.encode() in everything] == []


async def test_an_answer_keeps_the_requests_stand_ins_and_shares_none(sqlite_store, upstream):
    upstream.set_model(OLD, {"text": "Sent to person2@example.com"})
    upstream.set_model(NEW, {"text": "Sent to zed.quill@hotmail.com"})
    lab = Lab(sqlite_store, upstream)

    await lab.score([record("I am ana@gmail.com. Write to\nbo@gmail.com")])

    [text] = load_texts(sqlite_store, lab.trial(), [lab.pairs()[0].sample_id], now=0).values()
    assert text.request == chat("I am person1@example.com. Write to\nperson2@example.com")
    assert text.incumbent.text == "Sent to person2@example.com"
    assert text.candidate.text == "Sent to person3@example.com"


@pytest.mark.parametrize(
    ("said", "stored"),
    [
        (["Write to zed@hotmail.com"] * 2, ["Write to person1@example.com"] * 2),
        (["zed@aol.com", "bo@aol.com"], ["person1@example.com", "person2@example.com"]),
        (["Ask Zed.\nRegards,\nZed", "Zed knows"], ["Ask Avery.\nRegards,\nAvery", "Avery knows"]),
        (["Try Ann Leckie", "Try Jane Austen"], ["Try Ann Leckie", "Try Jane Austen"]),
    ],
)
async def test_stored_answers_differ_only_where_the_models_did(
    sqlite_store, upstream, said, stored
):
    for model, text in zip((OLD, NEW), said, strict=True):
        upstream.set_model(model, {"text": text})
    lab = Lab(sqlite_store, upstream)

    await lab.score([record("Who next?")])

    [pair] = lab.pairs()
    [text] = load_texts(sqlite_store, lab.trial(), [pair.sample_id], now=0).values()
    assert [text.incumbent.text, text.candidate.text] == stored
    assert pair.is_same == (said[0] == said[1])
