import json
import math
import re
from pathlib import Path

import anyio
import pytest
from pydantic import TypeAdapter

from understudy.evaluation.scoring.cases import MISSING, Row, as_case
from understudy.evaluation.scoring.comparisons import normalized
from understudy.evaluation.scoring.hooks import Hook
from understudy.evaluation.scoring.scorers.registry import SCORERS, AnyScorer
from understudy.evaluation.scoring.transcript import Transcript, Turn
from understudy.evaluation.suites.conversation import ConversationSettings
from understudy.evaluation.suites.requests import RequestSettings
from understudy.evaluation.suites.resolver import ResolverSettings
from understudy.evaluation.suites.suite import SuiteSettings, Thresholds
from understudy.policies.answers import Answer, Outcome, ToolCall
from understudy.policies.errors import ConfigError
from understudy.policies.wire import CHAT

SCORER = TypeAdapter(AnyScorer)
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
REQUEST = {
    "messages": [{"role": "user", "content": "About A1042, WO-7-B and doc 12."}],
    "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    "tools": [{"function": {"name": name, "parameters": SCHEMA}} for name in ("find", "book")],
}


class NoResolver:
    async def resolve(self, item):
        return str(item)


def score(keys, label, said, *, calls=(), cell=False, answerable=True):
    """The score, or None where the scorer does not apply."""
    scorer = SCORER.validate_python(keys)
    fields = {"answerable": answerable} | ({} if label is MISSING else {"expected": label})
    case = as_case(Row(fields, lambda: "cases:1", cell), "1")
    text = said if isinstance(said, str) else json.dumps(said)
    answer = Answer(text, tool_calls=tuple(ToolCall("id", n, json.dumps(a)) for n, a in calls))
    outcome = Outcome.EMPTY if answer.is_blank else Outcome.OK
    turns = [Turn("assistant", text, answer.tool_calls)]
    if not scorer.applies(case):
        return None
    transcript = Transcript(case, CHAT, REQUEST, turns, answer, outcome)
    return anyio.run(scorer.score, transcript, NoResolver())


def of(kind, **keys):
    return {"type": kind, **keys}


A = of("equals", field="a")


@pytest.mark.parametrize(
    ("keys", "label", "said", "value"),
    [
        ("equals", "yes", " yes\n", 1),
        ("equals", "yes", "Yes.", 0),
        ("equals", 42, "42", 1),
        ("equals", {"a": 1}, '```json\n{"a": 1.0}\n```', 1),
        ("equals", MISSING, "yes", None),
        (of("equals", normalize=True), "L'Étranger", "letranger.", 1),
        (of("equals", value="yes", when="answerable"), MISSING, "yes", 1),
        (of("equals", value="yes", when="!answerable"), MISSING, "yes", None),
        (A, None, {"a": None}, 1),
        (A, None, {"a": "A1"}, 0),
        (A, None, "not JSON", 0),
        (A, True, {"a": 1}, 0),
        (A, [True], {"a": [1]}, 0),
        (A, "0988", {"a": 988}, 0),
        (A | {"normalize": True}, "0988", {"a": "988"}, 0),
        (of("one_of", field="a"), ["x", None], {"a": None}, 1),
        (of("one_of", separator=","), "x, y", "y", 1),
        ("one_of", ["x", "y"], "z", 0),
        ("range", [2, 4], "4", 1),
        ("range", [2, 4], "4.01", 0),
        ("range", {"min": 2}, "1e9", 1),
        ("range", 3, "nan", 0),
        (of("range", falloff=2), [2, 4], "6", math.exp(-0.5)),
        (of("range", falloff=2), [2, 4], "-2", math.exp(-2)),
        (of("range", falloff=2), [2, 4], "1e300", 0),
        ("contains", ["don't go", "stay"], "DON’T\ngo", 0.5),
        ("contains", "café", {"reply": "Café"}, 1),
        ("contains", "reply", {"reply": "keys are not text"}, 0),
        (of("contains", case_sensitive=True), "Go", "go", 0),
        (of("contains", regex=True), r"^\d+ days$", "12 Days", 1),
        ("contains", [], "anything", None),
        ("forbids", ["refund", "today"], "A Refund.", 0),
        ("forbids", ["refund"], "Sorry.", 1),
        (of("forbids", field="reply"), ["refund"], {"text": "refund"}, 0),
        ("json_schema", MISSING, {"n": 1}, 1),
        ("json_schema", MISSING, {"n": "1"}, 0),
        pytest.param("json_schema", MISSING, "[" * 400 + "]" * 400, 0, id="deep"),
        ("verbatim", "A1042", "Order #A1042.", 1),
        ("verbatim", "A1042", "订单A1042已发货", 1),
        ("verbatim", ["A104", "a1042", "1042", "A1042"], "Order A1042", 0.25),
        ("verbatim", "WO-7", "WO-7-B", 0),
        (of("cites", field="ids"), MISSING, {"ids": ["A1042", 12, "WO-7", 1]}, 0.5),
        (of("cites", pattern=r"\[(\w+)\]"), MISSING, "See [12].", 1),
        (of("cites", pattern=r"A\d+"), MISSING, "No source.", 0),
        (of("cites", pattern=r"A\d+", optional=True), MISSING, "No source.", 1),
        (of("measure", of="words"), MISSING, "one two  three", 3),
        (of("measure", of="characters", max=3), MISSING, "four", 0),
        (of("measure", of="items", field="a", min=2), MISSING, {"a": [1, 2]}, 1),
        ("ranking", ["a"], ["b", "a"], 0),
        ("ranking", [7], [7], 1),
        (of("ranking", metric="P@4"), ["a", "b"], ["a", "a", "c", "b"], 0.5),
        (of("ranking", metric="p@4"), ["a"], ["a"], 0.25),
        (of("ranking", metric="hit@2"), ["a"], "b\na", 1),
        (of("ranking", metric="mrr"), ["c", "d"], ["a", "b", "c", "d"], 1 / 3),
        (of("ranking", metric="mrr@2"), ["c"], ["a", "b", "c"], 0),
        (of("answers", field="a"), MISSING, {"a": []}, 0),
        (of("answers", field="a"), MISSING, {"a": 0}, 1),
        (of("answers", phrases="I don't know"), MISSING, "I don’t know.", 0),
        ("abstains", MISSING, "", None),
    ],
)
def test_scores(keys, label, said, value):
    scored = score(keys, label, said)
    assert (scored and scored.value) == pytest.approx(value)


@pytest.mark.parametrize(
    ("keys", "cell", "said", "value"),
    [
        (A, "3.0", {"a": 3}, 1),
        (A, "FALSE", {"a": False}, 1),
        (A, "null", {"a": None}, 1),
        (A, "NULL", {"a": None}, 1),
        (A, "007", {"a": "7"}, 0),
        (A, "9007199254740993", {"a": 9007199254740992}, 0),
        (A, '["x"]', {"a": ["x"]}, 1),
        ("one_of", "x\ny", "y", 1),
        ("contains", "a | b, c", "a", 0),
        ("range", "[1, 2]", "1.5", 1),
    ],
)
def test_a_spreadsheets_cell_stands_for_any_type(keys, cell, said, value):
    assert score(keys, cell, said, cell=True).value == value


@pytest.mark.parametrize(
    ("keys", "cell", "says"),
    [
        ("ranking", "a, b", "one item or several"),
        ("contains", "['a', 'b']", "Write the list as JSON"),
        ("range", "1,5", "Give a number"),
        ("range", "[4, 2]", "Give a number"),
        (of("forbids", regex=True), "(", "regular expression"),
        ("tool", '{"name": "find", "args": {"n": 1}}', "Give a tool's name"),
    ],
)
def test_a_label_that_could_be_misread_is_refused(keys, cell, says):
    with pytest.raises(ConfigError, match=f"^cases:1: expected is .*{re.escape(says)}"):
        score(keys, cell, "", cell=True)


FIND_1 = {"name": "find", "arguments": {"n": 1}}


@pytest.mark.parametrize(
    ("label", "calls", "note"),
    [
        (FIND_1, [("find", {"n": 1, "more": 2})], ""),
        (["find", FIND_1], [("find", {"n": 1}), ("find", {"n": 2})], ""),
        ("none", [], ""),
        (None, [("find", {})], "called ['find'], expected 'no tool'"),
        ("find", [], "did not call find"),
        (["find", "find"], [("find", {})], "expected find with {}, got [{}]"),
        ("find", [("find", {}), ("book", {})], "called ['book'], expected ['find']"),
        (FIND_1, [("find", {"n": 2})], "expected find with {'n': 1}, got [{'n': 2}]"),
        ("find", [("find", {"n": "1"})], "a call does not fit the schema of any tool offered"),
    ],
)
def test_tools(label, calls, note):
    scored = score("tool", label, "Done.", calls=calls)
    assert (scored.value, scored.note) == (not note, note)


def test_abstaining():
    assert score("abstains", MISSING, "", answerable=False).value == 1
    assert score("abstains", MISSING, "Paris.", answerable=False).value == 0
    assert score("answers", MISSING, "Paris.", answerable=False) is None


def test_pass_at_sets_the_bar_for_a_graded_score():
    mrr = of("ranking", metric="mrr")
    assert score(mrr, "c", ["a", "b", "c"]).status == "passed"
    assert score(mrr | {"pass_at": 0.5}, "c", ["a", "b", "c"]).status == "missed"


@pytest.mark.parametrize(
    "pair", [("-5", "5"), ("1.5", "1 5"), ("C#", "C"), ("$5", "€5"), ("काम", "कम"), ("が", "か")]
)
def test_normalizing_keeps_what_changes_the_meaning(pair):
    assert normalized(pair[0]) != normalized(pair[1])


def test_the_reference_names_every_scorer_and_every_key():
    page = (Path(__file__).parents[3] / "docs" / "suite-reference.md").read_text()
    names = {name for kind, scorer in SCORERS.items() for name in (kind, *scorer.model_fields)}
    sections = (
        SuiteSettings,
        RequestSettings,
        ConversationSettings,
        ResolverSettings,
        Thresholds,
        Hook,
    )
    names |= {name for section in sections for name in section.model_fields}
    assert [name for name in names if not re.search(rf"`{name}[`.]", page)] == []


@pytest.mark.parametrize(
    ("when", "applies"),
    [
        ("expect.priority == 'urgent'", True),
        ("is_vip", False),
        ("!is_vip", True),
        ("is_new", False),
        ("contains(tags, 'bill')", False),
        ("contains(tags, 'billing') && answerable", True),
    ],
)
def test_when_reads_a_spreadsheet_as_it_reads_json(when, applies):
    row = {"Expect": {"Priority": "urgent"}, "Is VIP": "FALSE", "isNew": "no", "Tags": "Billing"}
    case = as_case(Row(row, str, is_untyped=True), "1")
    assert SCORER.validate_python(of("json_schema", when=when)).applies(case) is applies
