"""Default settings, from samples through real replays and judges to the verdict."""

import time

import httpx
import pytest

from tests.support.shadow import NEW, OLD, Lab, chat, record, until
from tests.support.simulator import simulate
from understudy.evaluation.gate.verdict import assess
from understudy.policies.answers import Answer, Outcome, ToolCall

pytestmark = pytest.mark.anyio

JUDGE = "third/judge"
RIGHT = {"text": "Your order left our warehouse and arrives on Tuesday."}
REFUND = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo555123456789"}}


def asks(count, system="You track parcels for a shop.", **fields):
    bodies = [chat(f"Where is parcel {system[-6:]} {n}?", **fields) for n in range(count)]
    for body in bodies:
        body["messages"].insert(0, {"role": "system", "content": system})
    return bodies


def with_images(count):
    bodies = asks(count)
    for body in (each for n, each in enumerate(bodies) if n % 5 < 2):
        last = body["messages"][-1]
        last["content"] = [{"type": "text", "text": last["content"]}, IMAGE]
    return bodies


def refunds(amount, **more):
    return {"tool_calls": [{"name": "refund", "arguments": {"amount": amount}}], **more}


class Trial(Lab):
    needs = None

    def _review(self, *asked):
        self.needs = super()._review(*asked)
        return self.needs

    def report(self, **options):
        return assess(self.store, self.policy, "books", NEW, now=time.time(), **options)

    async def decide(self, bodies):
        """Until no further pair could change the verdict."""

        def is_over():
            # A report costs far more than this look.
            if not (needs := self.needs) or needs.pairs or needs.sample_ids or needs.judges:
                return False
            report = self.report()
            is_open = report.verdict == "inconclusive" and report.awaits_pairs and not report.stop
            return report.trial_id and not is_open

        self.keep([each if hasattr(each, "sample") else record(each) for each in bodies])
        self.needs = None
        async with self.evaluator():
            await until(is_over, every_s=0.05)
        return self.report()


@pytest.fixture
def trial(sqlite_store):
    with simulate() as upstream:

        def begin(candidate, incumbent=RIGHT, judge=None, gate=None, **route):
            for model, behaviour in ((OLD, incumbent), (NEW, candidate), (JUDGE, judge or {})):
                upstream.set_model(model, behaviour)
            # Wide where that is beside the point, so that a pass takes fewer pairs.
            wide = {f"{it}_margin_points": 15 for it in ("empty", "failure", "slow")}
            gate = {"quality": "on", "slow_after_ms": 10_000, **wide, **(gate or {})}
            lab = Trial(sqlite_store, upstream, fallback=[JUDGE], gate=gate, **route)
            lab.obeys_gate = True
            return lab

        yield begin


def verdict_of(report, name):
    return next(check.verdict for check in report.checks if check.name == name)


@pytest.mark.parametrize(
    ("candidate", "incumbent", "fields", "check"),
    [
        ({"text": "Bananas are yellow", "wrong": True}, RIGHT, {}, "quality"),
        ({"text": "I'm sorry, I can't help.", "wrong": True}, RIGHT, {}, "quality"),
        ({"text": "Well, " * 50}, RIGHT, {"max_tokens": 20}, "failure"),
        (refunds(9999, wrong=True), refunds(10), {"tools": REFUND}, "quality"),
    ],
    ids=["bananas", "apologies", "cut off", "refund"],
)
async def test_a_fluent_but_wrong_model_fails(trial, candidate, incumbent, fields, check):
    report = await trial(candidate, incumbent).decide(asks(60, **fields))

    assert (report.verdict, verdict_of(report, check)) == ("fail", "fail")
    if check == "quality":
        assert "is wrong" in report.offenders[0].reasoning["quality"]


async def test_an_unproven_judges_losses_are_in_the_estimate(trial):
    wide = {f"{it}_margin_points": 50 for it in ("empty", "failure", "slow", "judge")}
    lab = trial(RIGHT | {"rules": [{"when": " 1?", "text": "Bananas", "wrong": True}]}, gate=wide)

    report = await lab.decide(asks(15))

    quality = next(check for check in report.checks if check.name == "quality")
    assert (quality.candidate.count, quality.interval.estimate) == (1, 1 / quality.candidate.of)


async def test_the_same_answers_pass_with_no_call_to_a_judge(trial):
    lab = trial({"text": '{"b": 1, "a": [2]}'}, {"text": '{"a":[2],"b":1}'})

    report = await lab.decide(asks(120))

    assert (report.verdict, report.measures_quality, report.judge) == ("pass", True, None)
    assert lab.upstream.calls_to(JUDGE) == []


async def test_other_words_pass_once_the_judge_has_caught_the_controls(trial):
    lab = trial({"text": "It has been sent, and will be with you on Tuesday."})

    report = await lab.decide(asks(150, provider={"zdr": True}))

    assert (report.verdict, report.judge.model, report.judge.verdict) == ("pass", JUDGE, "pass")
    calls = lab.upstream.calls_to(JUDGE)
    assert all(it.body["provider"] == {"zdr": True, "data_collection": "deny"} for it in calls)
    assert not any(name in it.raw_body.decode() for it in calls for name in (OLD, NEW, "control"))


@pytest.mark.parametrize(
    "judge",
    [{"json": {"reasoning": "", "prefer": "tie"}}, {"json": {"reasoning": "", "prefer": "A"}}, 400],
    ids=["always ties", "always the first", "rejects the question"],
)
async def test_a_judge_that_sees_nothing_gives_no_pass(trial, judge):
    lab = trial({"text": "Bananas are yellow", "wrong": True}, judge=judge)

    report = await lab.decide(asks(120))

    assert (report.verdict, report.blocked) == ("inconclusive", ("quality",))
    assert "Name a better judge in routes.books.gate.quality.model" in " ".join(report.notes)
    # Each pair with a control would be 480 calls.
    assert len(lab.upstream.calls_to(JUDGE)) < 360


async def test_with_quality_off_a_pass_says_only_that_it_answers(trial):
    lab = trial({"text": "Bananas are yellow"}, gate={"quality": "off"})

    report = await lab.decide(asks(120))

    assert (report.verdict, report.measures_quality) == ("pass", False)
    assert report.summary.startswith("It answers")
    assert lab.upstream.calls_to(JUDGE) == []


async def test_images_block_a_pass_until_they_are_kept_and_then_fail_a_blind_model(trial):
    blind = RIGHT | {"rules": [{"when_anywhere": "image/png", "error": 404}]}

    report = await trial(blind).decide(with_images(200))

    assert (report.verdict, report.blocked) == ("inconclusive", ("coverage",))
    assert "40.0% of the requests hold an image" in report.notes[0]

    lab = trial(blind, sample={"media": "keep"})
    async with lab.evaluator():
        await until(lambda: (begun := lab.trial()) and begun.id != report.trial_id)
    report = await lab.decide(with_images(100))

    assert (report.verdict, verdict_of(report, "coverage")) == ("fail", "pass")


async def test_the_judge_is_shown_kept_images_unchanged(trial):
    lab = trial({"text": "A cat", "wrong": True}, sample={"media": "keep"})

    await lab.decide(with_images(40))

    shown = [call.body["messages"][-1]["content"] for call in lab.upstream.calls_to(JUDGE)]
    assert {str(each[1:]) for each in shown if isinstance(each, list)} == {str([IMAGE])}


async def test_a_model_that_is_blank_after_each_tool_result_fails(trial):
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    result = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "RESULT"}]
    turns = []
    for body in asks(100, tools=REFUND):
        turns.append(record(body, answer=Answer(tool_calls=(ToolCall("c", "refund", "{}"),))))
        turns.append(record(body | {"messages": body["messages"] + result}))

    report = await trial(RIGHT | {"rules": [{"when_anywhere": "RESULT", "fault": "blank"}]}).decide(
        turns
    )

    assert verdict_of(report, "empty") == "fail"


@pytest.mark.parametrize("fault", [{"fault": "blank"}, {"text": "Bananas", "wrong": True}])
async def test_a_model_that_is_broken_on_a_small_call_site_fails(trial, fault):
    usual, rare = asks(980), asks(20, "You write invoices for a shop.")
    bodies = [each for n in range(20) for each in (*usual[n * 49 : n * 49 + 49], rare[n])]
    lab = trial(RIGHT | {"rules": [{"when_anywhere": "invoices", **fault}]})

    report = await lab.decide(bodies)

    assert (report.verdict, verdict_of(report, "sites")) == ("fail", "fail")
    assert [(it.verdict, it.text) for it in report.sites] == [
        ("pass", "You track parcels for a shop"),
        ("fail", "You write invoices for a shop"),
    ]
    # Its samples went first, and the other checks saw none of them out of turn.
    assert len(lab.upstream.calls_to(NEW)) < 500
    assert verdict_of(report, "empty") != "fail"
    assert "invoices" not in str(lab.report(most_offenders=0))


async def test_a_site_at_the_end_of_a_backlog_is_scored_before_a_pass(trial):
    lab = trial(RIGHT | {"rules": [{"when_anywhere": "invoices", "fault": "blank"}]})

    report = await lab.decide([*asks(1100), *asks(30, "You write invoices for a shop.")])

    assert verdict_of(report, "sites") == "fail"


async def test_where_the_incumbent_fails_an_answer_is_judged_against_the_rescue(trial):
    lab = trial({"text": "Bananas are yellow", "wrong": True}, {"error": 502}, judge=RIGHT)
    async with httpx.AsyncClient(base_url=lab.upstream.base_url, trust_env=False) as client:
        for body in asks(12):
            # The simulated judge knows a good answer by having heard it.
            await client.post("/chat/completions", json=body | {"model": JUDGE})
    rescued = [record(it, served_by=JUDGE, answer=Answer(RIGHT["text"])) for it in asks(12)]

    assert verdict_of(await lab.decide(rescued), "quality") == "fail"


@pytest.mark.parametrize(("live", "failures"), [("{}", 2), ("```json\n{}\n```", 0)])
async def test_a_code_fence_is_a_failure_where_callers_get_bare_json(trial, live, failures):
    lab = trial({"text": "```json\n{}\n```"}, {"text": live})

    await lab.score([record(body, answer=Answer(live)) for body in asks(2)])

    assert lab.report().checks[1].candidate.count == failures


async def test_a_site_that_finds_no_credit_is_not_forgotten(trial):
    lab = trial(RIGHT | {"rules": [{"when_anywhere": "invoices", "error": 402}]})

    await lab.score(map(record, [*asks(3), *asks(2, "You write invoices for a shop.")]))

    report = lab.report()
    assert verdict_of(report, "sites") == "inconclusive"
    assert "2 of its replays were refused for lack of credit" in " ".join(report.notes)
    assert verdict_of(report, "coverage") == "inconclusive"


async def test_what_the_cap_kept_out_is_scored_once_the_cap_is_raised(trial):
    bodies = [it | {"max_tokens": 100 if n % 4 else 100_000} for n, it in enumerate(asks(100))]
    priced = RIGHT | {"price": {"prompt": 1, "completion": 10}}
    gate = {"judge_margin_points": 15}

    report = await trial(priced, priced, gate=gate, shadow={"max_usd_per_day": 1}).decide(bodies)

    assert (report.verdict, report.blocked) == ("inconclusive", ("coverage",))
    lab = trial(priced, priced, gate=gate)
    async with lab.evaluator():
        await until(lambda: lab.scored and lab.report().verdict == "pass", every_s=0.1)


@pytest.mark.parametrize(
    ("judge", "note"),
    [({}, "5 of its 5 pairs await a judge"), (400, "gave no verdict on them")],
)
async def test_a_site_that_no_judge_vouches_for_says_so(trial, judge, note):
    rule = {"when_anywhere": "invoices", "text": "It is on its way."}
    lab = trial(RIGHT | {"rules": [rule]}, judge=judge, gate={"max_judge_errors_percent": 90})
    lab.keep(map(record, [*asks(5), *asks(5, "You write invoices for a shop.")]))

    async with lab.evaluator():
        await until(lambda: note in " ".join(lab.report().notes), every_s=0.1)


async def test_a_few_long_conversations_are_not_lost_among_short_ones(trial):
    long = [chat(*(f"Turn {n} of talk {talk}" for n in range(13))) for talk in range(4)]
    lab = trial(RIGHT | {"rules": [{"when": "Turn 12", "fault": "blank"}]})
    lab.keep(map(record, [*long, *(chat(f"Question {n}") for n in range(150))]))

    async with lab.evaluator():
        await until(lambda: lab.needs and not lab.needs.pairs)

    report = lab.report()
    assert verdict_of(report, "empty") == "pass"
    assert (report.verdict, report.sites[0].name) == ("inconclusive", "late turns")
    assert "worse on 4 of 4 pairs. It needs more requests" in report.notes[-1]


async def test_one_user_for_every_request_is_named_as_the_obstacle(trial):
    lab = trial(RIGHT)

    await lab.score([record(body, user="backend") for body in asks(120)])

    assert "If `user` names a service" in " ".join(lab.report().notes)


async def test_a_task_that_sanitizing_spoils_blocks_a_pass_until_it_is_spared(trial):
    needs_the_name = RIGHT | {"rules": [{"when_anywhere": "Avery", "fault": "blank"}]}

    lab = trial(needs_the_name, needs_the_name)
    await lab.score([record(f"Is Marta Kowalczyk on shelf {n}?") for n in range(30)])
    report = lab.report()

    assert report.verdict == verdict_of(report, "coverage") == "inconclusive"
    assert any("to only 0% of the same requests live" in note for note in report.notes)

    lab = trial(needs_the_name, needs_the_name, sample={"names": "introduced"})
    async with lab.evaluator():
        await until(lambda: (current := lab.trial()) and current.id != report.trial_id)


async def test_what_was_as_empty_live_is_no_damage(trial):
    blank = {"fault": "blank"}
    live = [record(body, answer=Answer(), outcome=Outcome.EMPTY) for body in asks(30)]
    lab = trial(blank, blank)

    await lab.score(live)

    assert verdict_of(lab.report(), "coverage") == "pass"
