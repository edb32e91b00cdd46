"""`tune` against the simulator, on a model that is blank unless its prompt tells it to guess."""

import json
import shlex

import pytest

from tests.support.shadow import NEW, OLD, chat, keep_records, policy_document, record
from tests.support.simulator import simulate
from understudy.evaluation.tuning.leaks import find_overlap
from understudy.policies.config.documents import parse_yaml

CURE = "Give your best guess."
WIDE = {f"{it}_margin_points": 30 for it in ("empty", "failure", "slow", "judge")}
WIDE |= {"quality": "on", "slow_after_ms": 20_000}
PRIVATE = "my neighbour hides the spare key under the blue flowerpot"
SHY = {"fault": "blank", "rules": [{"when_anywhere": CURE, "text": "An answer"}]}


def models(proposal=CURE, verdict="clean"):
    rules = [
        {"when_anywhere": "You improve the system prompt", "json": {"prompt": proposal}},
        {"when_anywhere": "You check a system prompt", "json": {"verdict": verdict}},
    ]
    return {OLD: {"text": "An answer", "rules": rules}, NEW: SHY}


def bodies(upstream, model):
    return [json.loads(call.raw_body) for call in upstream.calls_to(model)]


def asked(upstream):
    return {body["messages"][-1]["content"] for body in bodies(upstream, NEW)}


@pytest.fixture
def project(sqlite_store, tmp_path):
    def write(upstream, **route):
        document = policy_document(upstream.base_url, gate=WIDE, **route)
        (tmp_path / "understudy.yaml").write_text(json.dumps(document))

    texts = [PRIVATE, *(f"Question {number}" for number in range(44))]
    limited = {"max_tokens": 20, "provider": {"zdr": True}}
    keep_records(sqlite_store, [record(chat(text, **limited)) for text in [*texts, PRIVATE]])
    return write


def test_it_mends_a_shy_model_whose_pass_then_comes_from_other_samples(
    project, understudy, tmp_path
):
    with simulate(models()) as upstream:
        project(upstream)
        assert understudy("scout", "books", "--model", NEW, "--max-cost", 1, "--yes").code == 1
        ran = understudy("tune", "books", NEW, "--max-cost", 1)
        tuned_on, sent = asked(upstream), bodies(upstream, OLD)

    assert (ran.code, "5 examples that tuning never saw" in ran.out) == (0, True)
    assert "from 0% to 100%" in ran.out
    assert (tmp_path / "prompts/new-tuned.txt").read_text() == "{{system}}\n\n" + CURE
    assert f"\n+{CURE}" in (tmp_path / "prompts/new-tuned.diff").read_text()
    assert all(body["provider"] == {"zdr": True, "data_collection": "deny"} for body in sent)
    proposed = [json.loads(it["messages"][1]["content"]) for it in sent if "response_format" in it]
    assert 0 < len({it["request"] for call in proposed for it in call["examples"]}) <= 5

    with simulate(models()) as upstream:
        project(upstream, **parse_yaml(tmp_path, (tmp_path / "prompts/new-tuned.yaml").read_text()))
        assert understudy("promote", "books", "new-tuned").code == 4
        assert understudy(*shlex.split(ran.out.splitlines()[-1])[1:], "--yes").code == 0

    assert PRIVATE in tuned_on and not tuned_on & asked(upstream)
    assert "16 used for tuning" in understudy("gate", "books", "new-tuned").out


@pytest.mark.parametrize(
    ("proposal", "verdict", "why"),
    [
        (f"{CURE} Say, if {PRIVATE.upper()}.", "clean", "from an example"),
        (f"{CURE} Keys are often beneath pots.", "leak", "found a leak"),
        (CURE, "who knows", "gave no verdict"),
    ],
)
def test_a_leak_is_refused_before_any_model_is_given_it(
    project, understudy, tmp_path, proposal, verdict, why
):
    with simulate(models(proposal, verdict)) as upstream:
        project(upstream)
        ran = understudy("tune", "books", NEW, "--max-cost", 1, "--proposals", 2)

    assert (ran.code, "2 refused" in ran.out, why in ran.out) == (1, True, True)
    assert CURE not in json.dumps(bodies(upstream, NEW))
    assert not (tmp_path / "prompts").exists()


@pytest.mark.parametrize(
    ("leak", "why"),
    [("Think of acute insomnia.", "from an example"), ("Some sleep badly.", "a leak")],
)
def test_a_users_details_in_the_applications_prompt_are_a_leak(
    sqlite_store, understudy, tmp_path, leak, why
):
    def asking(number):
        notes = "acute insomnia" if number % 3 == 0 else "chronic insomnia"
        system = {"role": "system", "content": f"Help the customer. Notes: {notes}. Be brief."}
        return record({"messages": [system, *chat(f"Question {number}")["messages"]]})

    scenario = models(f"{CURE} {leak}", "leak")
    keep_records(sqlite_store, list(map(asking, range(27))))
    with simulate(scenario) as upstream:
        (tmp_path / "understudy.yaml").write_text(json.dumps(policy_document(upstream.base_url)))
        ran = understudy("tune", "books", NEW, "--max-cost", 1, "--proposals", 1)

    said = [it["messages"][1]["content"] for it in bodies(upstream, OLD) if "response_format" in it]
    assert (ran.code, why in ran.out) == (1, True)
    assert said and all("insomnia. Be brief." in it for it in said)


def test_it_stays_under_the_cap(project, understudy):
    with simulate(models()) as upstream:
        project(upstream)
        ran = understudy("tune", "books", NEW, "--max-cost", 0.005)

    assert (ran.code, 0 < upstream.billed_usd <= 0.005) == (2, True)


def test_a_suite_is_tuned_on_its_misses_and_no_file_is_replaced(project, understudy, tmp_path):
    cases = [{"id": f"c{n}", "input": f"Ticket {n}", "expected": "An answer"} for n in range(12)]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    suite = {"cases": "cases.jsonl", "request": {"system": "Be kind."}, "scorers": {"is": "equals"}}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    (tmp_path / "new-tuned.diff").write_text("mine")
    with simulate(models()) as upstream:
        project(upstream)
        flags = "--proposer", OLD, "--max-cost", 1, "--out", tmp_path, "--json"
        ran = understudy("tune", "suite.yaml", NEW, *flags)

    tuned, written = json.loads(ran.out).values()
    assert (ran.code, tuned["before"], tuned["after"], tuned["better"]) == (0, 0, 1, 4)
    assert (written["name"], (tmp_path / "new-tuned.diff").read_text()) == ("new-tuned-2", "mine")
    assert bodies(upstream, NEW)[-1]["messages"][0]["content"] == f"Be kind.\n\n{CURE}"


@pytest.mark.parametrize(
    ("prompt", "found"),
    [
        ("If asked for the Pale-Whale book, say so.", "pale whale book"),
        ("Order A77123 is late.", "a77123"),
        ("Write to ann@example.org.", "ann@example.org"),
        ("例:白い鯨を探している本", "を 探 し て い る"),
        ("You help people find a book that they forgot. Use billing for money.", None),
    ],
)
def test_overlap_is_an_examples_own_text_and_not_the_applications(prompt, found):
    own = ["pale whale book", "Where is A77123, please?", "I am ann@example.org", "鯨を探している"]
    examples = [["You help people find a book that they forgot.", text, "billing"] for text in own]

    overlap = find_overlap(prompt, "{{system}}", examples)

    assert overlap == found
