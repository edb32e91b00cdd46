import math
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import sqlalchemy as sa

from tests.support.traffic import NEW, NOON, OLD, SPARE, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.live import observations
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.live.rollups import Period, read_total
from understudy.evaluation.statistics.summaries import percentile
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import figures_of, read_series
from understudy.evaluation.status.report import Spend
from understudy.evaluation.store import tables
from understudy.policies.config.policy import Policy

DAY = 86_400


def total(store, period=Period.DAY, now=NOON):
    with store.read() as db:
        return read_total(db, "books", period, now)


def booked(store, *records):
    record_requests(store, records)
    return {tally.name: figures_of(tally) for tally in total(store).variants.values()}


def rows(store, table):
    with store.read() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_rescue_hides_an_empty_answer_from_users_and_not_from_the_books(store):
    books = booked(store, request(NEW, attempt(NEW, "empty"), attempt(OLD, "ok", "fallback")))

    new, old = books[NEW.name], books[OLD.name]
    assert (new.empty, new.users_empty, new.rescued) == (Count(1, 1), Count(0, 1), Count(1, 1))
    assert (new.served, old.served, old.requests, old.empty) == (0, 1, 0, Count(0, 0))


@pytest.mark.parametrize(
    ("attempts", "failed", "empty"),
    [
        ([attempt(NEW, "refused")], (0, 1), (1, 1)),
        ([attempt(NEW, "invalid")], (1, 1), (0, 1)),
        ([attempt(NEW, "timeout"), attempt(OLD)], (1, 1), (0, 0)),
        ([attempt(NEW, "error"), attempt(NEW, "empty", "retry")], (1, 1), (1, 1)),
        ([attempt(NEW, "cancelled")], (0, 0), (0, 0)),
        ([attempt(NEW, "lost"), attempt(OLD, "ok", "hedge")], (0, 0), (0, 0)),
        # The caller's mistake, unless another variant had no trouble with it.
        ([attempt(it, "error", cause="request") for it in (NEW, OLD)], (0, 0), (0, 0)),
        ([attempt(NEW, "error", cause="request"), attempt(OLD)], (1, 1), (0, 0)),
        ([attempt(NEW, "error", cause="unobtainable"), attempt(OLD)], (0, 0), (0, 0)),
        ([attempt(NEW, "refused", cause="blocked")], (0, 0), (0, 0)),
        ([attempt(NEW, "refused", cause="content_policy")], (0, 1), (1, 1)),
        # An open breaker.
        ([attempt(OLD, "ok", "fallback")], (1, 1), (0, 0)),
        ([attempt(OLD, "cancelled", "fallback")], (0, 0), (0, 0)),
    ],
)
def test_what_counts_against_the_assigned_variant(sqlite_store, attempts, failed, empty):
    new = booked(sqlite_store, request(NEW, *attempts))[NEW.name]

    assert (new.failed, new.empty) == (Count(*failed), Count(*empty))


def test_the_unseen_side_of_a_race_is_hedging_spend_with_estimates_apart(sqlite_store):
    books = booked(
        sqlite_store,
        request(OLD, attempt(OLD, "lost", usd=4), attempt(SPARE, "ok", "hedge", usd=1)),
        request(OLD, attempt(OLD, "ok", usd=2), attempt(SPARE, "empty", "hedge", usd=8)),
        request(OLD, attempt(OLD, "cancelled", usd=0)),
    )

    old, spare = books[OLD.name], books[SPARE.name]
    assert (old.serving, old.hedging, old.unpriced) == (Spend(2, 0), Spend(0, 4), 1)
    assert (spare.serving, spare.hedging) == (Spend(1, 0), Spend(8, 0))
    assert (old.hedged, old.hedges_won, old.lost) == (Count(2, 3), Count(1, 2), Count(1, 3))


def test_totals_do_not_depend_on_batches_or_their_order(store):
    random = Random(5)
    outcomes = random.choices(["ok", "empty", "error"], k=600)
    times = [random.lognormvariate(7, 1) for _ in outcomes]
    records = [
        request(OLD, attempt(OLD, outcome, ms=ms), at=NOON - random.uniform(0, 3500))
        for outcome, ms in zip(outcomes, times, strict=True)
    ]

    with ThreadPoolExecutor(3) as gateways:
        batches = [records[start : start + 40] for start in range(0, 600, 40)]
        list(gateways.map(lambda batch: record_requests(store, batch), batches))

    completed = [ms for ms, outcome in zip(times, outcomes, strict=True) if outcome != "error"]
    for period in Period:
        figures = figures_of(total(store, period).total())
        assert figures.empty == Count(outcomes.count("empty"), len(completed))
        assert figures.failed == Count(outcomes.count("error"), 600)
        assert math.isclose(figures.latency.p95_ms, percentile(completed, 95), rel_tol=0.026)


def test_a_chart_has_gaps_where_there_was_no_traffic(store):
    record_requests(store, [request(OLD, attempt(OLD, "empty"), at=NOON - 120)])
    record_requests(store, [request(NEW, attempt(NEW), at=NOON + 1)])

    series = read_series(store, "books", Period.HOUR, NOON + 2)

    assert series.starts[-3:] == [NOON - 120, NOON - 60, NOON]
    assert [it and it.empty for it in series.total[-3:]] == [Count(1, 1), None, Count(0, 1)]
    assert [(it.name, it.points[-1] is None) for it in series.variants] == [
        (OLD.name, True),
        (NEW.name, False),
    ]


def test_no_user_id_or_checksum_reaches_the_disk(sqlite_store, tmp_path):
    scene = Scene(sqlite_store)
    scene.report([request(OLD, attempt(OLD, "empty"), user="a@example.com", body=987654321)])
    scene.settle()

    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert sqlite_store.keyed_hash("a@example.com").encode() in stored
    assert b"a@example.com" not in stored
    assert b"987654321" not in stored


def test_without_an_evaluator_the_oldest_observations_are_dropped_and_counted(store, monkeypatch):
    monkeypatch.setattr("understudy.evaluation.live.observations.MAX_WAITING", 25)
    for minute in range(5):
        batch = [request(OLD, attempt(OLD), at=NOON + 60 * minute + s) for s in range(10)]
        record_requests(store, batch)

    with store.write() as db:
        left = observations.take_observations(db, "books", arrived_by=math.inf)
    assert (len(left), left[0].at) == (25, NOON + 125)
    assert total(store).unwatched == 25


def test_old_counts_are_erased_by_the_gateway_itself(store):
    for at in (NOON - 31 * DAY, NOON):
        record_requests(store, [request(OLD, attempt(OLD), at=at)])

    assert rows(store, tables.rollups) == len(Period)
    assert rows(store, tables.backlog) == 1


def test_a_route_that_is_guarded_on_feedback_keeps_more_requests(sqlite_store, monkeypatch):
    monkeypatch.setattr("understudy.evaluation.live.requests.MAX_PER_ROUTE", 30)
    scene = Scene(sqlite_store, rollout={"feedback": {"none_match": {"bad": True}}})
    scene.send(100)
    scene.settle()

    assert rows(sqlite_store, tables.recent_requests) == 100


@pytest.mark.parametrize("is_removed", [False, True])
def test_request_rows_are_bounded_in_number_and_in_age(store, monkeypatch, is_removed):
    monkeypatch.setattr("understudy.evaluation.live.requests.MAX_PER_ROUTE", 30)
    scene = Scene(store)
    scene.send(100)
    scene.settle()
    assert rows(store, tables.recent_requests) == 30

    if is_removed:
        scene.policy = Policy.model_validate({"routes": {"films": {"primary": OLD.name}}})
    scene.tick(after_s=8 * DAY)
    assert rows(store, tables.recent_requests) == 0
