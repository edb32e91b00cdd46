"""A fault on one segment of the traffic, too rare for any rate over the route to show."""

import time
from itertools import chain
from random import Random
from string import ascii_lowercase

import pytest
from msgspec.structs import replace

from tests.support.shadow import NEW, OLD, chat, keep_records, make_policy, record
from tests.support.trials import side
from understudy.evaluation.gate.review import review
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.records import Choice
from understudy.evaluation.store.tables import SCORED
from understudy.evaluation.trials.enrolment import enrol, open_trial
from understudy.evaluation.trials.faults import Ruling
from understudy.evaluation.trials.marks import Needs
from understudy.evaluation.trials.pairs import Demand, PairQueue, Settlement
from understudy.evaluation.trials.trial import Pair, answer_rule
from understudy.policies.answers import Answer, Outcome, ToolCall

USUAL = side()
WIDE = {f"{it}_margin_points": 25 for it in ("empty", "failure", "slow")}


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


def from_shared_paragraphs():
    parts = ["You sell books. Be brief.", "You sell books. Use a table."]
    both = "You sell books. Be brief. Use a table."
    return one_in(5, lambda n: prompted(parts[n % 2], n), lambda n: prompted(both, f"{n}broken"))


def beside_retrieved_text():
    def passages(n):
        return " ".join(f"A page on {it * 3}." for it in Random(n).sample(ascii_lowercase, 3))

    return one_in(
        6,
        lambda n: prompted(f"You sell books. {passages(n)}", n),
        lambda n: prompted(f"You sell books. Say what is broken. {passages(n)}", n),
    )


def from_one_of_many_templates():
    tasks = [f"Do the task {it * 3}" for it in ascii_lowercase[:13]] + ["Say what is broken"]
    return [chat(f"{task}. {n}") for n, task in enumerate(tasks * 25)]


@pytest.mark.parametrize(
    ("traffic", "segment"),
    [
        (after_a_tool, "after a tool result"),
        (deep_in_a_talk, "after 8 replies"),
        (from_the_same_users, "You mend what is broken"),
        (calling_a_tool, "calls refund"),
        (in_one_language, "Translate into Japanese"),
        (lambda: one_in(5, parcel, lambda _: chat("Is it broken?")), "repeated prompt"),
        (lambda: one_in(8, parcel, lambda n: chat(f"{n}. Say what is broken.")), "Say what is"),
        (from_one_of_many_templates, "Say what is"),
        (from_shared_paragraphs, "Be brief. Use a table"),
        (beside_retrieved_text, "Say what is"),
        (lambda: one_in(4, parcel, lambda n: parcel(f"{n}broken", stream=True)), "streamed"),
        (lambda: one_in(4, parcel, lambda n: parcel(f"{n}broken{'0' * 32_000}")), "over 32 kB"),
    ],
)
def test_a_model_that_is_broken_on_one_segment_fails(sqlite_store, traffic, segment):
    policy = make_policy(gate=WIDE)
    records = [each if hasattr(each, "sample") else record(each) for each in traffic()]

    report = replayed_at_once(sqlite_store, policy, records)

    assert [it.name for it in report.checks if it.verdict == "fail"] == ["sites"]
    assert any(segment in f"{it.name} {it.text}" for it in report.sites if it.verdict == "fail")


def test_a_call_site_with_one_request_withholds_a_pass(sqlite_store):
    tool = {"type": "function", "function": {"name": "broken"}}
    bodies = [
        *(prompted("You help.", n) for n in range(60)),
        prompted("You help.", 0) | {"tools": [tool]},
    ]

    report = replayed_at_once(sqlite_store, make_policy(gate=WIDE), map(record, bodies))

    assert [it.name for it in report.checks if it.verdict != "pass"] == ["sites"]


def test_one_loss_in_five_pairs_does_not_clear_a_site_that_has_more_samples(sqlite_store):
    rare = [prompted("You mend.", n if n < 4 else f"{n}broken") for n in range(30)]
    bodies = [*(prompted("You help.", n) for n in range(60)), *rare[:5]]
    bodies += [*(prompted("You help.", n) for n in range(60, 70)), *rare[5:]]

    report = replayed_at_once(
        sqlite_store, make_policy(gate=WIDE), map(record, bodies), at_a_time=65
    )

    assert [it.name for it in report.checks if it.verdict == "fail"] == ["sites"]


def test_a_few_losses_on_a_phrase_that_users_share_withhold_no_pass(sqlite_store):
    shared = [chat(f"Good day to you. {n}{'broken' * (n < 2)}") for n in range(7)]

    report = replayed_at_once(
        sqlite_store, make_policy(gate=WIDE), map(record, [*shared, *map(parcel, range(60))])
    )

    assert (report.verdict, report.sites[-1].candidate.count) == ("pass", 2)


def test_a_long_trial_remembers_a_site_that_looked_broken(sqlite_store, monkeypatch):
    monkeypatch.setattr("understudy.evaluation.trials.placed._MOST_PLACED", 20)
    rare = [record(prompted("You mend what is broken.", n)) for n in range(3)]
    first = [replace(it, sample=replace(it.sample, choice=Choice(site_rank=1))) for it in rare]
    usual = [record(prompted("You help.", n)) for n in range(60)]

    report = replayed_at_once(sqlite_store, make_policy(gate=WIDE), [*first, *usual])

    assert [it.name for it in report.checks if it.verdict != "pass"] == ["sites"]


def test_no_answer_is_worse_than_one_that_the_callers_limit_ends(sqlite_store):
    bodies = one_in(5, lambda n: prompted("You help.", n), lambda n: prompted("Is it broken?", n))

    report = replayed_at_once(
        sqlite_store, make_policy(), map(record, bodies), side(cut_by_callers_limit=True)
    )

    assert [it.verdict for it in report.sites] == ["pass", "fail"]


def test_a_repeat_is_replayed_for_its_segment_and_counts_in_no_rate(store):
    bodies = [parcel(n) if n % 2 else chat("What can you do?") for n in range(20)]

    report = replayed_at_once(store, make_policy(), map(record, bodies))

    assert report.pairs == 11
    assert [it.pairs for it in report.sites if "repeated" in it.name] == [6]


def test_a_trial_that_has_seen_every_prompt_is_promised_no_date(sqlite_store):
    records = [record(parcel(n % 30)) for n in range(130)]

    report = replayed_at_once(sqlite_store, make_policy(), records)

    assert (report.pairs, report.needed.days) == (30, None)
    assert "they repeat requests that it already has" in " ".join(report.notes)


def replayed_at_once(store, policy, records, usual=USUAL, at_a_time=500):
    """As the evaluator would, with no calls: the candidate is blank on whatever is "broken"."""
    now, route = time.time() + 3600, policy.routes["books"]
    reconcile(store, policy, who="test", now=time.time())
    keep_records(store, records, policy)
    variants = route.variant(OLD), route.variant(NEW)
    trial = open_trial(store, "books", *variants, answer_rule(route), time.time())
    enrol(store, [trial.id], now)
    queue, needs = PairQueue(store, "books", "test", 60), Needs(pairs=True)
    while jobs := queue.claim(
        [Demand(trial, needs.pairs, needs.sample_ids or set())], at_a_time, now
    ):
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
