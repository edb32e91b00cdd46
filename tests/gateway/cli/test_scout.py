"""`scout` against the simulator. Wide margins keep the trials short."""

import io
import json
import re
import shlex
import time

import pytest

from tests.support.shadow import OLD, QUICK, chat, keep_records, policy_document, questions, record
from tests.support.simulator import simulate
from tests.support.trials import add_trial, side, write_policy
from understudy.evaluation.trials.enrolment import join_search
from understudy.gateway.simulator.demo.example_log import write_example_log

WIDE = {f"{it}_margin_points": 25 for it in ("empty", "failure", "slow", "judge", "agreement")}
WIDE |= {"quality": "on", "slow_after_ms": 20_000}


def priced(usd, empty_percent=0, **spec):
    blank = {"sometimes": [{"percent": empty_percent, "fault": "blank"}]} if empty_percent else {}
    return {"price": {"prompt": usd, "completion": 4 * usd}, "text": "An answer", **blank, **spec}


@pytest.fixture
def project(sqlite_store, tmp_path):
    def write(upstream, records=None, **route):
        document = policy_document(upstream.base_url, gate=WIDE, **route)
        del document["routes"]["books"]["shadow"]
        (tmp_path / "understudy.yaml").write_text(json.dumps(document))
        keep_records(sqlite_store, questions(60) if records is None else records)

    return write


@pytest.fixture
def scout(understudy):
    return lambda *more, usd=1: understudy("scout", "books", "--max-cost", usd, *more)


def posts(upstream):
    return [call for call in upstream.calls if call.method == "POST"]


def test_it_names_the_cheapest_pass_and_its_command_promotes_it(project, scout, understudy):
    models = {
        OLD: priced(10),
        "a/silent": priced(1, 100),
        "b/best": priced(2),
        "b/sibling": priced(3),
        "c/spare": priced(4),
    }
    with simulate(models) as upstream:
        project(upstream)
        ran = scout("--yes")
        made = {model: len(upstream.calls_to(model)) for model in models}
        again = scout("--yes")

    assert (ran.code, "b/best is the cheapest model that passed" in ran.out) == (0, True)
    assert "fallback from another lab is c/spare" in ran.out
    assert made["a/silent"] == made["b/sibling"] == 8
    assert made[OLD] == max(made["b/best"], made["c/spare"])
    assert (again.code, len(posts(upstream))) == (0, sum(made.values()))
    assert {json.loads(it.raw_body)["provider"]["data_collection"] for it in posts(upstream)} == {
        "deny"
    }
    assert "part is 1 in 104" in understudy("gate", "books", "b/best").out
    promoted = understudy(*shlex.split(ran.out.splitlines()[-1])[1:])
    assert (promoted.code, "b/best is rolling out" in promoted.out) == (0, True)


def test_it_lists_only_what_can_serve_and_sends_nothing_unasked(project, scout, monkeypatch):
    tools = [{"type": "function", "function": {"name": "find"}}]
    models = {
        OLD: priced(10),
        "a/fit": priced(1),
        "a/dear": priced(11),
        "a/toolless": priced(1, supported_parameters=["max_tokens"]),
        "a/short": priced(1, context_length=1000),
        "a/leaving": priced(1, expiration_date="2020-01-01"),
        "a/shunned": priced(1, tag="leaky/eu"),
        "a/fit:free": priced(0),
        "a/router": {"price": "unknown"},
    }
    asked = (chat(f"Find {it}", tools=tools, provider={"ignore": ["leaky"]}) for it in range(30))
    with simulate(models) as upstream:
        project(upstream, list(map(record, asked)))
        for answer in ("", "n\n"):
            monkeypatch.setattr("sys.stdin", io.StringIO(answer))
            ran = scout()
            assert (ran.code, posts(upstream)) == (3, [])
        monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
        assert scout().code == 0

    assert re.findall(r"^a/\S+", ran.err, re.MULTILINE) == ["a/fit"]
    assert f"they go to {OLD} to be judged" in ran.err
    for why in ("no cheaper", "lack of tools", "of context", "expiring", "privacy", "fixed price"):
        assert why in ran.err
    assert {call.model for call in posts(upstream)} == {OLD, "a/fit"}


def test_it_stops_under_the_cap_and_a_second_run_pays_for_nothing_twice(project, scout):
    records = [record(chat(f"Question {number}", max_tokens=20)) for number in range(60)]
    with simulate({OLD: priced(10), "b/best": priced(2)}) as upstream:
        project(upstream, records)
        first = scout("--yes", usd=0.008)
        assert first.code == 2
        assert 0.004 < upstream.billed_usd <= 0.008
        second = scout("--yes", "--json")

    pairs = json.loads(second.out)["winner"]["pairs"]
    assert (second.code, len(posts(upstream))) == (0, 2 * pairs)


def test_the_incumbents_prompt_and_privacy_limits_go_to_every_model(
    project, scout, understudy, tmp_path
):
    (tmp_path / "prompt.txt").write_text("Be brief.")
    strict = {
        "model": OLD,
        "system_prompt_file": "prompt.txt",
        "params": {"provider": {"zdr": True}},
    }
    with simulate({OLD: priced(10), "b/best": priced(2)}) as upstream:
        project(upstream, primary="strict", variants={"strict": strict})
        ran = scout("--yes")

    for body in (json.loads(call.raw_body) for call in upstream.calls_to("b/best")):
        assert (body["provider"]["zdr"], body["messages"][0]["content"]) == (True, "Be brief.")
    assert ran.out.endswith("understudy promote books strict+b/best\n")
    assert understudy("promote", "books", "strict+b/best").code == 0


def test_a_fluent_wrong_model_and_a_refused_one_give_no_pass(project, scout):
    refusal = {"status": 404, "message": "No endpoints found matching your data policy"}
    models = {
        OLD: priced(10),
        "a/wrong": priced(1, text="Bananas", wrong=True),
        "b/leaky": priced(2, error=refusal),
    }
    with simulate(models) as upstream:
        project(upstream)
        ran = scout("--yes")

    assert ran.code == 1
    assert re.search(r"a/wrong +dropped +\d+ +0% ", ran.out)
    assert "No provider is within the privacy limits" in ran.out


def test_a_refused_key_ends_the_run_and_counts_against_no_model(
    project, scout, understudy, monkeypatch
):
    monkeypatch.setattr("understudy.evaluation.trials.rounds.Intervals", lambda: QUICK)
    with simulate({OLD: priced(10), "b/best": priced(2)}, api_key="another") as upstream:
        project(upstream)
        ran = scout("--yes")

    assert (ran.code, "Check the key" in ran.err) == (3, True)
    assert json.loads(understudy("gate", "books", "b/best", "--json").out)["pairs"] == 0


def test_with_too_few_samples_for_a_pass_it_sends_nothing(project, scout):
    with simulate({OLD: priced(10), "b/best": priced(2)}) as upstream:
        project(upstream, [record(f"Question {number}", user="one") for number in range(60)])
        few = scout("--yes", *(f"--model=b/best{it}" for it in ("", ":floor", ":nitro", ":exacto")))
        assert (few.code, posts(upstream), "can give 20." in few.err) == (4, [], True)
    assert "40 more are left out, since one user gives at most 20" in few.err


def test_with_no_answers_logged_the_cost_of_output_is_not_taken_for_nothing(project, scout):
    def model(prompt, completion):
        return {"price": {"prompt": prompt, "completion": completion}, "text": "A book. " * 100}

    models = {OLD: model(1, 10), "a/terse": model(0.1, 12), "a/wordy": model(2, 1)}
    asked = [record(chat(f"No. {it}", max_tokens=400), answer=None) for it in range(30)]
    with simulate(models | {"a/dear": model(2, 11)}) as upstream:
        project(upstream, asked)
        ran = scout("--yes")

    assert "a/wordy is the cheapest model that passed" in ran.out
    assert "1 as no cheaper" in ran.err
    assert len(upstream.calls_to("a/terse")) == 8
    least, most = re.search(r"about \$(\S+) to \$(\S+)\. ", ran.err).groups()
    assert float(least) < upstream.billed_usd < float(most)


def test_a_log_is_enough_for_a_pass_and_a_saving_per_month(project, scout, understudy, tmp_path):
    log = tmp_path / "log.jsonl"
    write_example_log(log, OLD, time.time(), only_searches=True)
    # Two days of its month of 1,000.
    log.write_text("".join(log.read_text().splitlines(keepends=True)[-67:]))
    with simulate({OLD: priced(10), "b/best": priced(2)}) as upstream:
        project(upstream, [])
        assert scout("--yes").code == 4
        understudy("samples", "import", "books", log)
        ran = scout("--yes")

    assert (ran.code, "imported requests, logged" in ran.out) == (0, True)
    assert re.search(r"A month is 1,0\d\d requests", ran.out)
    assert re.search(r"b/best +pass .* \$[\d.]+ \(80%\)", ran.out)


def test_samples_of_a_call_site_that_has_left_are_no_evidence(project, scout, understudy, tmp_path):
    write_example_log(tmp_path / "log.jsonl", OLD, time.time(), rows=40)
    with simulate({OLD: priced(10), "b/best": priced(2)}) as upstream:
        project(upstream, [], match=[OLD])
        understudy("samples", "import", "books", "log.jsonl")
        policy = json.loads((path := tmp_path / "understudy.yaml").read_text())
        entry = {"model": OLD, "tool": "choose_shelf"}
        policy["routes"]["shelves"] = {"primary": OLD, "match": [entry]}
        path.write_text(json.dumps(policy))

        refused = scout("--yes")
        understudy(*re.search("`understudy (.*)`", refused.err)[1].split())
        understudy("samples", "import", "books", "log.jsonl")

        assert (refused.code, "would now go to shelves" in refused.err) == (3, True)
        assert ("Models to try" in scout().err, posts(upstream)) == (True, [])


def test_it_reads_a_recorded_catalog(project, scout, shared_data, monkeypatch):
    listing, endpoints = (
        json.loads((shared_data / f"recorded/{name}_excerpt.json").read_text())
        for name in ("models", "endpoints")
    )
    monkeypatch.setattr("understudy.gateway.simulator.catalog.models_body", lambda _: listing)
    monkeypatch.setattr("understudy.gateway.simulator.catalog.endpoints_body", lambda *_: endpoints)
    with simulate() as upstream:
        project(upstream, primary="google/gemini-3.7-flash")
        ran = scout()

    assert re.findall(r"^(\S+/\S+) +\$", ran.err, re.MULTILINE) == [
        "openai/gpt-oss-120b",
        "openai/gpt-5.6-luna",
        "openai/gpt-4o-mini",
        "google/gemini-2.5-flash",
    ]


def test_a_pass_among_many_takes_more_pairs_whoever_reads_it(understudy, sqlite_store, tmp_path):
    policy = write_policy(tmp_path)
    trial = add_trial(sqlite_store, policy, [side()] * 200, at=time.time(), name="b/new")
    assert understudy("gate", "books", "b/new").code == 0

    join_search(sqlite_store, [trial.id], 1 / 15, time.time())

    assert understudy("gate", "books").code == understudy("promote", "books", "b/new").code == 4
    add_trial(sqlite_store, policy, [side()] * 70, at=time.time(), name="b/new")
    assert understudy("promote", "books", "b/new").code == 0
