import json
import time

import pytest

from tests.support.shadow import Lab, questions
from tests.support.simulator import simulate
from tests.support.traffic import NEW, OLD, SPARE, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.ledger.moves import rollback
from understudy.evaluation.live.intake import record_flag_shares, record_requests
from understudy.evaluation.live.rollups import Period
from understudy.evaluation.reports.status import sample_lines, spend_lines
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.gauges import Occurrences, read_gauges
from understudy.evaluation.status.routes import read_status
from understudy.policies.config.policy import Policy

SPLIT = {"split": {NEW.name: 70}, "override": {NEW.name: "tried in staging"}}


def test_intended_share_stands_beside_share_by_requests_and_by_people(store):
    scene = Scene(store, **SPLIT)
    keen = [request(NEW, attempt(NEW), user=f"keen-{number % 7}") for number in range(77)]
    scene.report(keen + [request(OLD, attempt(OLD), user=f"u{it % 3}") for it in range(23)])
    scene.settle()

    share = scene.variant(NEW).share
    assert (share.intended_percent, share.by_requests, share.by_people) == (
        70,
        Count(77, 100),
        Count(7, 10),
    )


def test_shares_are_counted_from_their_last_change_and_rates_are_not(sqlite_store):
    scene = Scene(sqlite_store)
    scene.send(100)
    scene.settle()
    scene.deploy(**SPLIT)
    scene.send(100)
    scene.settle()

    old = scene.variant(OLD)
    assert (old.share.by_requests, old.figures.requests) == (Count(30, 100), 130)


def test_a_flag_sets_the_intended_share_and_a_held_variant_gets_none(store):
    assign = {"posthog_flag": "model", "variants": {"a": NEW.name, "b": SPARE.name}}
    route = {"primary": OLD.name, "assign": assign, "override": {NEW.name: "tried"}}
    policy = Policy.model_validate(
        {"routes": {"books": route}, "posthog": {"host": "http://[::1]"}}
    )
    scene = Scene(store)
    scene.deploy(override=route["override"])
    scene.policy = policy

    def intended():
        return {it.name: it.share.intended_percent for it in scene.status.variants}

    assert intended() == {OLD.name: None, NEW.name: None}
    for percent in (10, 60):
        record_flag_shares(store, "books", {NEW.name: percent, SPARE.name: 25})
    assert intended() == {OLD.name: 40, NEW.name: 60}
    assert [(held.name, held.asked_in) for held in scene.status.held] == [(SPARE.name, "assign")]


def test_fallbacks_are_marked_by_their_evidence(store):
    scene = Scene(store, fallback=[SPARE.name])
    scene.promote(force=True)
    assert [(it.name, it.part, it.evidence) for it in scene.status.variants] == [
        (NEW.name, "primary", None),
        (OLD.name, "fallback", "admitted"),
        (SPARE.name, "fallback", "none"),
    ]

    scene.send(1)
    rollback(store, scene.policy, "books", who="test", now=scene.now)
    assert scene.variant(NEW).part == "former"
    scene.deploy(fallback=[NEW.name])
    assert scene.variant(NEW).evidence == "rolled_back"


@pytest.mark.parametrize(("period", "requests"), [("hour", 1), ("day", 3), ("month", 7)])
def test_each_period_covers_its_own_requests(sqlite_store, period, requests):
    scene = Scene(sqlite_store)
    for count, then_s in ((4, 5 * 86_400), (2, 5 * 3600), (1, 60)):
        scene.send(count)
        scene.now += then_s

    status = read_status(sqlite_store, scene.policy, scene.now, Period(period))

    assert status.routes[0].total.requests == requests
    assert not status.evaluator.is_running


def test_gauges_give_zero_for_the_quiet_and_the_time_of_the_last_rollback(store):
    scene = Scene(store, split={SPARE.name: 5}, alerts={"normal_empty_percent": 2})
    scene.promote()
    scene.behave(OLD, empty=1)
    scene.send(30)

    gauges = read_gauges(store, scene.policy, scene.now)
    books = gauges.routes["books"]
    assert books.empty_spike == {OLD.name: True, NEW.name: False}
    assert (books.held, books.rollout_percent) == ([SPARE.name], {NEW.name: 10})
    assert (books.rollbacks, gauges.evaluator_seen_at) == (Occurrences(0, None), scene.now)

    rollback(store, scene.policy, "books", who="test", now=scene.now)
    scene.tick()
    books = read_gauges(store, scene.policy, scene.now).routes["books"]
    assert (books.rollbacks, books.rollout_percent) == (Occurrences(1, scene.now), {})
    assert books.alerts == {
        "empty_spike": 1,
        "rolled_back": 1,
        "fallbacks_serving": 0,
        "rollback_blocked": 0,
        "requests_failing": 0,
        "provider_avoided": 0,
    }


@pytest.mark.anyio
async def test_a_candidates_month_is_its_mean_cost_at_the_routes_rate(store):
    free = {"prompt": 0, "completion": 0}
    costs = {OLD.name: 0.02, NEW.name: 0.01}
    with simulate(
        {name: {"price": free | {"request_usd": usd}} for name, usd in costs.items()}
    ) as up:
        lab = Lab(store, up, fallback=[NEW.name])
        await lab.score(questions(3))
    lab.keep(questions(2, start=3))
    now = time.time()
    began = (now - 2 * 86_400) // 21_600 * 21_600
    record_requests(store, [request(OLD, attempt(OLD), at=began) for _ in range(1300)])

    route = read_status(store, lab.policy, now).routes[0]

    monthly, requests = route.candidates[0].monthly, 1300 * 30 * 86_400 / (now - began)
    expected = (requests, requests * 0.01, requests * 0.02)
    got = (monthly.requests, monthly.candidate_usd, monthly.incumbent_usd)
    assert got == pytest.approx(expected, rel=0.001)
    assert route.variants[1].evidence == "shadowed"
    assert "Candidate lab/new: 3 scored, 2 waiting." in " ".join(sample_lines(route))
    assert list(spend_lines(route)) == ["Shadowing today (UTC): $0.0900 of $100.00."]
    assert read_gauges(store, lab.policy, now).routes["books"].waiting_samples == {NEW.name: 2}


@pytest.fixture
def project(tmp_path):
    route = {"primary": OLD.name, "fallback": [SPARE.name], "split": {"lab/held": 5}}
    (tmp_path / "understudy.yaml").write_text(json.dumps({"routes": {"books": route}}))
    return route


def test_an_empty_store_says_what_to_do_next(understudy, project, sqlite_store):
    assert "Start one with `understudy serve`" in understudy("status").out

    Scene(sqlite_store, **project)
    ran = understudy("status", "books")
    assert ran.code == 0
    assert 'Send one through the gateway with "model": "books"' in ran.out
    assert "No evaluator has run" in ran.out


def test_a_misspelled_route_is_bad_usage(understudy, project):
    ran = understudy("status", "boks")

    assert ran.code == 3
    assert "Did you mean books?" in ran.err


def test_the_command_shows_counts_estimates_and_what_is_missing(understudy, project, sqlite_store):
    scene = Scene(sqlite_store, now=time.time() - 10, **project)
    hedged = request(OLD, attempt(OLD, "lost", usd=0.5), attempt(SPARE, "ok", "hedge", usd=0.25))
    scene.report([hedged, request(OLD, attempt(OLD, "empty")), request(OLD, attempt(OLD))])
    scene.promote()
    rollback(sqlite_store, scene.policy, "books", who="ci", reason="\x1b[2J[b]", now=scene.now)
    scene.settle()
    scene.give_feedback([hedged], "liked", True)
    scene.settle()

    text, report = understudy("status").out, json.loads(understudy("status", "--json").out)

    for expected in (
        "1 of 2 (50.0%)",
        "fallback, no evidence",
        "$0.25 serving, $0.50 (estimated) hedging",
        "lab/held needs a pass against lab/old",
        "liked: replied",
        "by ci. \\x1b[2J[b]",
        "The evaluator is running.",
    ):
        assert expected in text
    assert report["routes"][0]["variants"][0]["figures"]["empty"] == {"count": 1, "of": 2}
