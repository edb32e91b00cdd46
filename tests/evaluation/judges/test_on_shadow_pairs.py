"""The evaluator's judging, against the simulator."""

import time

import pytest

from tests.support.judges import FAIR, JUDGE, says, write_judge
from tests.support.shadow import NEW, OLD, Lab, chat, questions, record, stored_bytes, until
from tests.support.simulator import simulate
from understudy.evaluation.calls.spend import spend_today
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.retention import purge
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.trials.marks import MarkState, load_marks

pytestmark = pytest.mark.anyio


@pytest.fixture
def upstream():
    with simulate({OLD: {"text": "GOOD"}, NEW: {"text": "BAD"}, JUDGE: FAIR["score"]}) as running:
        yield running


class Court(Lab):
    def __init__(self, store, upstream, path, **settings):
        self.path = path
        super().__init__(store, upstream, **{"gate": {"judges": str(path)}} | settings)

    def marks(self):
        trial = self.trial()
        return (
            [*load_marks(self.store, trial, load_judge(self.path).fingerprint).values()]
            if trial
            else []
        )

    def report(self):
        return assess(self.store, self.policy, "books", NEW, now=time.time())

    def sent(self, model=JUDGE):
        return [call for call in self.upstream.calls_to(model) if call.method == "POST"]

    async def run_until(self, condition):
        async with self.evaluator():
            await until(condition)

    async def judge(self, records, pairs=None):
        self.keep(records)
        await self.run_until(
            lambda: (
                sum(m.state is not MarkState.WAITING for m in self.marks())
                == (pairs or len(records))
            )
        )
        return [(mark.state, mark.difference) for mark in self.marks()]


@pytest.fixture
def court(sqlite_store, upstream, tmp_path):
    return Court(sqlite_store, upstream, write_judge(tmp_path))


@pytest.mark.parametrize("kind", FAIR)
async def test_each_pair_is_marked_in_order_and_paid_for_under_the_cap(
    court, upstream, tmp_path, kind
):
    write_judge(tmp_path, kind)
    upstream.set_model(JUDGE, FAIR[kind] | {"latency_ms": {"median": 5, "p95": 20}})
    blank, failed = {"when": "Question 1", "fault": "blank"}, {"when": "Question 2", "error": 503}
    upstream.set_model(OLD, {"text": "GOOD", "rules": [blank, blank | {"when": "Question 3"}]})
    level = {"when": "Question 4", "text": "GOOD"}
    upstream.set_model(NEW, {"text": "BAD", "rules": [blank, failed, level]})

    # No caller got an answer that could stand in for the incumbent's.
    marks = await court.judge([record(f"Question {n}", answer=None) for n in range(5)])

    assert marks == [
        ("judged", 1),
        ("unanswered", None),
        ("forfeit", 1),
        ("forfeit", -1),
        ("judged", 0),
    ]
    assert len(court.sent()) == 4
    assert not any(b"lab/old" in c.raw_body or b"lab/new" in c.raw_body for c in court.sent())
    settled_usd = spend_today(court.store, "books", time.time()).settled_usd
    assert settled_usd == pytest.approx(upstream.billed_usd)
    counted = [r for each in court.scored for r in each.replays if r.variant == "judge:helpful"]
    assert len(counted) == 4


async def test_a_judge_sees_only_sanitized_text_and_its_reasoning_goes_with_the_sample(
    store, upstream, tmp_path
):
    court = Court(store, upstream, write_judge(tmp_path))
    upstream.set_model(NEW, {"text": "BAD, ask made.up@posteo.de"})
    wrong = says("Peculiar\0: write to the.judge@posteo.de", score=0)
    upstream.set_model(JUDGE, says(score=1) | {"rules": [{"when": "answer>\nBAD", **wrong}]})

    await court.judge([record(chat("I am at ann.lee@posteo.de", provider={"zdr": True}))])

    for call in court.sent():
        assert b"posteo" not in call.raw_body
        assert call.body["provider"] == {"zdr": True, "data_collection": "deny"}
    said = court.report().offenders[0].reasoning["judge:helpful"]
    assert said.startswith("The new model scores 0 of 1. Peculiar") and "posteo" not in said

    purge(store)
    assert court.report().offenders[0].reasoning == {}
    assert court.marks()[0].difference == 1
    assert b"Peculiar" not in stored_bytes(tmp_path)


async def test_a_judge_added_after_scoring_has_rested_reads_the_kept_answers(
    sqlite_store, upstream, tmp_path
):
    wide = {f"{check}_margin_points": 50 for check in ("empty", "failure", "slow")}
    wide["slow_after_ms"] = 60_000
    court = Court(sqlite_store, upstream, write_judge(tmp_path), gate=wide)
    await court.score(questions(15))
    assert court.report().verdict == "pass"

    court.obeys_gate = True
    court.configure(gate=wide | {"judges": str(court.path)})
    assert court.report().verdict == "inconclusive"
    await court.run_until(lambda: court.report().verdict == "fail")

    assert len(court.sent(NEW)) == 15


async def test_an_outage_is_waited_out_but_a_bad_verdict_is_not_asked_again(court, upstream):
    cut = {"when": "Question 1", "text": '{"sco' + "r" * 500}
    upstream.set_model(JUDGE, says(score=1) | {"script": [402, 429, 503], "rules": [cut]})
    assert await court.judge(questions(1)) == [("judged", 0)]
    before = len(court.sent())

    assert (await court.judge(questions(1, start=1), pairs=2))[1] == ("error", None)

    assert len(court.sent()) == before + 2
    assert "cut at the judge's max_output_tokens" in " ".join(court.report().notes)


async def test_judging_waits_at_the_routes_cap(sqlite_store, upstream, tmp_path):
    upstream.set_model(JUDGE, FAIR["score"] | {"price": {"prompt": 0, "completion": 4000}})
    court = Court(sqlite_store, upstream, write_judge(tmp_path), shadow={"max_usd_per_day": 1})
    court.keep(questions(8))

    await court.run_until(lambda: "spend cap is reached" in " ".join(court.report().notes))

    assert 0 < len(court.sent()) < 16
    assert upstream.billed_usd <= 1


async def test_a_judge_on_an_upstream_that_the_caller_rules_out_is_not_shown_the_text(
    sqlite_store, upstream, tmp_path
):
    path = write_judge(tmp_path, model={"model": JUDGE, "upstream": "local"})
    price = {JUDGE: {"input_usd_per_million": 1, "output_usd_per_million": 1}}
    local = {"base_url": upstream.base_url, "prices": price}
    court = Court(sqlite_store, upstream, path, upstreams={"local": local})

    private = [chat("Private", provider={"zdr": True}), chat("Private too", preset="support")]
    marks = await court.judge([*map(record, private), record("Public")])

    assert marks == [("cannot_serve", None), ("cannot_serve", None), ("judged", 1)]
    assert not any(b"Private" in call.raw_body for call in court.sent())
