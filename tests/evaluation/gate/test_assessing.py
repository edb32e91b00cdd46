import pytest

from tests.support.ledger import Site
from tests.support.trials import DEFAULT_CHECKS, NEW, OLD, SHADOW, mixed, policy_of, side
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.store.tables import pairs
from understudy.evaluation.trials.trial import Side
from understudy.policies.answers import Outcome
from understudy.policies.errors import ConfigError

EMPTY = side(Outcome.EMPTY)


@pytest.fixture
def judge(sqlite_store):
    def judged(candidate_sides, incumbent_sides=None, gate=None, **how):
        site = Site(sqlite_store)
        site.deploy(shadow=SHADOW, gate=gate)
        site.trial(candidate_sides, incumbent_sides, **how)
        return assess(sqlite_store, site.policy, "books", NEW, now=site.now())

    return judged


def verdicts(report):
    return {check.name: check.verdict for check in report.checks}


def test_no_samples_is_no_pass(store):
    report = assess(store, policy_of(), "books", NEW, now=0)

    assert (report.verdict, report.pairs, report.needed) == ("inconclusive", 0, None)
    assert report.notes == [f"Nothing is scoring {NEW}. Add it to routes.books.shadow.candidates."]


def test_an_often_empty_candidate_fails_with_its_samples(store):
    site = Site(store)
    site.deploy(shadow=SHADOW)
    site.trial(mixed(200, 4, EMPTY), mixed(200, 50, EMPTY), text="a sad robot")

    report = assess(store, site.policy, "books", NEW, now=site.now())

    empty = report.checks[0]
    assert (report.verdict, empty.name, empty.verdict) == ("fail", "empty", "fail")
    assert (empty.candidate, empty.incumbent) == (Count(50, 200), Count(4, 200))
    assert empty.interval.margin <= empty.interval.low < 0.23 < empty.interval.high
    assert (len(report.offenders), report.offending_pairs) == (5, 48)
    worst = report.offenders[0]
    assert (worst.request, worst.checks) == ("a sad robot", ["empty"])
    assert (worst.incumbent.outcome, worst.candidate.outcome) == ("ok", "empty")


def test_an_equal_candidate_passes_and_the_report_says_what_that_leaves_out(judge):
    times = [side(latency_ms=400 + index % 100) for index in range(300)]

    report = judge(times, times)

    assert report.measures_quality
    assert verdicts(report) == dict.fromkeys(DEFAULT_CHECKS, "pass")
    assert (report.candidate.latency.p50_ms, report.candidate.latency.p95_ms) == (449, 494)
    assert report.not_measured[0].startswith("Well-formed answers with nothing in them")
    assert (report.verdict, report.trials, report.notes) == ("pass", 1, [])


@pytest.mark.parametrize(
    ("bad", "check"),
    [
        (side(Outcome.REFUSED), "empty"),
        (side(Outcome.ERROR), "failure"),
        (side(Outcome.INVALID), "failure"),
        (side(schema_valid=False), "failure"),
        (side(tool_calls_valid=False), "failure"),
        (side(latency_ms=1001), "latency"),
    ],
)
def test_each_fault_fails_its_own_check(judge, bad, check):
    report = judge(mixed(300, 3, bad))

    assert [name for name, verdict in verdicts(report).items() if verdict == "fail"] == [check]


def test_a_timeout_is_slow_but_a_quick_error_is_not_quick(judge):
    report = judge(mixed(120, 2, side(Outcome.TIMEOUT, 9000), side(Outcome.ERROR, 5)))

    assert report.checks[2].candidate == Count(50, 50)
    assert report.candidate.latency.p50_ms == 9000


def test_a_stream_is_judged_by_its_first_output(judge):
    long = [side(latency_ms=60_000, first_output_ms=200)] * 200

    report = judge(long, [side(first_output_ms=200)] * 200, streamed=True)

    assert report.verdict == "pass"
    assert report.checks[2].about == "first output later than 550 ms"


def test_pairs_behind_a_fail_come_first_and_the_slowest_of_them_leads(judge):
    sides = mixed(300, 3, side(latency_ms=2000))
    sides[100], sides[-2] = side(latency_ms=9000), EMPTY

    assert judge(sides).offenders[0].candidate.latency_ms == 9000


@pytest.mark.parametrize("outcome", [Outcome.EMPTY, Outcome.INVALID, Outcome.OK])
def test_our_own_output_limit_blocks_a_pass_but_causes_no_fail(judge, outcome):
    report = judge(
        mixed(600, 2, side(outcome, 9000, 1, cut_by_our_limit=True)), gate={"max_cost_ratio": 2}
    )

    assert report.verdict == "inconclusive"
    assert "Raise routes.books.shadow.max_output_tokens (now 4096)" in report.notes[0]


@pytest.mark.parametrize(("every", "verdict"), [(5, "pass"), (2, "fail")])
@pytest.mark.parametrize(("score", "name"), [("tool", "tools"), ("path", "agreement")])
def test_disagreement_is_judged_against_the_incumbents_own(judge, score, name, every, verdict):
    agrees, differs = (side(**{f"agrees_on_{score}": value}) for value in (True, False))
    plain = [side()] * 100

    report = judge(
        plain + mixed(300, every, differs, agrees),
        plain + mixed(300, 5, differs, agrees),
        gate={"agree_on": "label"} if score == "path" else None,
    )

    check = report.checks[-1]
    assert (check.name, check.verdict, check.incumbent) == (name, verdict, Count(60, 300))


def test_a_check_that_is_asked_for_and_has_no_evidence_blocks_a_pass(judge):
    report = judge([Side(Outcome.OK, 500)] * 200, gate={"agree_on": "label", "max_cost_ratio": 1})

    assert report.summary == "More evidence is needed on agreement with live answers and cost."


def test_max_empty_percent_holds_even_when_the_incumbent_is_as_empty(judge):
    sides = mixed(300, 3, EMPTY)

    report = judge(sides, sides, gate={"max_empty_percent": 10})

    assert (verdicts(report)["empty"], verdicts(report)["max_empty"]) == ("pass", "fail")


@pytest.mark.parametrize(
    ("costs", "passes"),
    [([0.0005], True), ([0.0], True), ([0.002], False), ([0.0001] * 199 + [0.5], False)],
)
def test_cost_is_judged_by_the_whole_bill_and_not_the_usual_pair(judge, costs, passes):
    sides = [side(cost_usd=usd) for usd in costs] * (200 // len(costs))

    cost = judge(sides, gate={"max_cost_ratio": 1}).checks[-1]

    assert (cost.verdict == "pass") is passes
    assert cost.interval.estimate == pytest.approx(sum(costs) / len(costs) / 0.001)


def test_a_far_less_empty_candidate_may_be_guessing(judge):
    assert "guessing" in judge([side()] * 200, mixed(200, 4, EMPTY)).notes[0]


def test_the_pairs_said_to_be_needed_bring_the_verdict(sqlite_store):
    site = Site(sqlite_store)
    site.deploy(shadow=SHADOW)
    site.trial([side()] * 50, seconds_apart=864)

    needed = assess(sqlite_store, site.policy, "books", NEW, now=site.clock).needed

    assert needed.leaning == "pass"
    assert (needed.days, needed.usd) == pytest.approx((needed.pairs / 100, needed.pairs * 0.002))
    site.trial([side()] * (needed.pairs - 1))
    assert site.promote().result == "refused"
    site.trial([side()])
    assert site.promote().result == "done"


def test_a_small_cap_sets_the_days_needed(judge):
    needed = judge([side(cost_usd=0.999)] * 50).needed

    # Today's cap is still to be spent, and the last one comes at a midnight.
    assert needed.pairs / 2 - 2 < needed.days <= needed.pairs / 2 - 1


def test_the_days_needed_count_the_candidates_that_share_the_cap(sqlite_store):
    site, rivals = Site(sqlite_store), [f"lab/rival-{n}" for n in range(11)]
    site.deploy(shadow=SHADOW | {"candidates": [NEW, *rivals]})
    for name in (NEW, *rivals):
        site.trial([side(cost_usd=0.999)] * 50, name=name)
    with sqlite_store.write() as db:
        db.execute(pairs.update().values(candidate_cost_usd=0.999))

    needed = assess(sqlite_store, site.policy, "books", NEW, now=site.now()).needed

    assert needed.days == pytest.approx(needed.pairs * 12 / 2, rel=0.01)


@pytest.mark.parametrize(
    ("name", "message"), [(OLD, "is the incumbent"), ("mni", "Did you mean mini")]
)
def test_a_candidate_that_cannot_be_judged_is_a_usage_error(sqlite_store, name, message):
    with pytest.raises(ConfigError, match=message):
        assess(sqlite_store, policy_of(variants={"mini": NEW}), "books", name, now=0)
