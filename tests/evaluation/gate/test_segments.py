"""A fault on one kind of request, too rare for any rate over the route to show."""

import time
from itertools import chain

import pytest
from msgspec.structs import replace

from tests.support.shadow import NEW, OLD, chat, keep_records, make_policy, record
from tests.support.trials import side
from understudy.evaluation.gate.review import review
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.store.tables import SCORED
from understudy.evaluation.trials.enrolment import enrol, open_trial
from understudy.evaluation.trials.faults import Ruling
from understudy.evaluation.trials.marks import Needs
from understudy.evaluation.trials.pairs import Demand, PairQueue, Settlement
from understudy.evaluation.trials.trial import Pair, answer_rule
from understudy.policies.answers import Answer, Outcome, ToolCall

USUAL = side()


def one_in(every, usual, rare):
    """Each gets a number."""
    return [rare(n) if n % every == every // 2 else usual(n) for n in range(15 * every)]


def parcel(n, **fields):
    return chat(f"Where is parcel {n}?", **fields)


def prompted(system, n):
    return {"messages": [{"role": "system", "content": system}, *parcel(n)["messages"]]}


def continued(n, *replies):
    """Each request of one conversation."""
    bodies = [parcel(n)]
    for turns in replies:
        bodies.append(bodies[-1] | {"messages": bodies[-1]["messages"] + turns})
    return bodies


def after_a_tool():
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    loop = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "broken"}]
    return chain(*one_in(8, continued, lambda n: continued(n, loop)))


def deep_in_a_talk():
    texts = ["And then?"] * 7 + ["Is it broken?"]
    turns = [chat("", "Done.", text)["messages"][1:] for text in texts]
    return chain(*one_in(3, continued, lambda n: continued(n, *turns)))


def from_the_same_users():
    bodies = [
        prompted("You mend what is broken." if n >= 80 else "You help.", n) for n in range(95)
    ]
    return [record(body, user=f"person-{n % 4}") for n, body in enumerate(bodies)]


def calling_a_tool():
    called = Answer(tool_calls=(ToolCall("c", "refund", "{}"),))
    # Nothing in the words sets these apart.
    return one_in(
        8, lambda n: record(parcel(n)), lambda n: record(parcel(f"{n}broken"), answer=called)
    )


def in_one_language():
    languages = [*["French", "German", "Greek"] * 2, "Japanese"] * 15
    return [
        prompted(f"Translate into {it}.", f"{n}broken" if it == "Japanese" else n)
        for n, it in enumerate(languages)
    ]


@pytest.mark.parametrize(
    ("traffic", "kind"),
    [
        (after_a_tool, "after a tool result"),
        (deep_in_a_talk, "after 8 replies"),
        (from_the_same_users, "You mend what is broken"),
        (calling_a_tool, "calls refund"),
        (in_one_language, "Translate into Japanese"),
        (lambda: one_in(5, parcel, lambda _: chat("Is it broken?")), "repeated prompt"),
        (lambda: one_in(8, parcel, lambda n: chat(f"{n}. Say what is broken.")), "Say what is"),
    ],
)
def test_a_model_that_is_broken_on_one_kind_of_request_fails(sqlite_store, traffic, kind):
    gate = {f"{it}_margin_points": 25 for it in ("empty", "failure", "slow")}
    policy = make_policy(gate=gate)
    records = [each if hasattr(each, "sample") else record(each) for each in traffic()]

    report = replayed_at_once(
        sqlite_store,
        policy,
        records,
    )

    assert [it.name for it in report.checks if it.verdict == "fail"] == ["sites"]
    assert any(kind in f"{it.name} {it.text}" for it in report.sites if it.verdict == "fail")


def test_no_answer_is_worse_than_one_that_the_callers_limit_ends(sqlite_store):
    bodies = one_in(5, lambda n: prompted("You help.", n), lambda n: prompted("Is it broken?", n))

    report = replayed_at_once(
        sqlite_store, make_policy(), map(record, bodies), side(cut_by_callers_limit=True)
    )

    assert [it.verdict for it in report.sites] == ["pass", "fail"]


def test_a_repeat_is_replayed_for_its_kind_and_counts_in_no_rate(store):
    bodies = [parcel(n) if n % 2 else chat("What can you do?") for n in range(20)]

    report = replayed_at_once(store, make_policy(), map(record, bodies))

    assert report.pairs == 11
    assert [it.pairs for it in report.sites if "repeated" in it.name] == [6]


def test_a_trial_that_has_seen_every_prompt_is_promised_no_date(sqlite_store):
    records = [record(parcel(n % 30)) for n in range(130)]

    report = replayed_at_once(sqlite_store, make_policy(), records)

    assert (report.pairs, report.needed.days) == (30, None)
    assert "they repeat requests that it already has" in " ".join(report.notes)


def replayed_at_once(store, policy, records, usual=USUAL):
    """As the evaluator would, with no calls: the candidate is blank on whatever is "broken"."""
    now, route = time.time() + 3600, policy.routes["books"]
    reconcile(store, policy, who="test", now=time.time())
    keep_records(store, records, policy)
    variants = route.variant(OLD), route.variant(NEW)
    trial = open_trial(store, "books", *variants, answer_rule(route), time.time())
    enrol(store, [trial.id], now)
    queue, needs = PairQueue(store, "books", "test", 60), Needs(pairs=True)
    while jobs := queue.claim([Demand(trial, needs.pairs, needs.sample_ids or set())], 500, now):
        settlements = []
        for job in jobs:
            sides = (
                usual,
                replace(usual, outcome=Outcome.EMPTY) if b"broken" in job.exchange else usual,
            )
            pair = Pair(job.sample_id, job.sampled_at, now, False, *sides)
            settlements.append(Settlement(trial.id, job.sample_id, Ruling(SCORED), pair))
        queue.settle(settlements, now)
        needs = review(store, policy, trial, now)
    return assess(store, policy, "books", NEW, now=now)
