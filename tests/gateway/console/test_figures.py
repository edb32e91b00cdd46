"""The answers and charts, at 650 requests a day and at high volume."""

import inspect
import random
from unittest.mock import patch

import pytest

from tests.support.console import context_of, health_of
from tests.support.traffic import NEW, OLD, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.gate.report import Interval
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.records import RequestKind
from understudy.evaluation.reports.status import status_blocks
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.routes import read_status
from understudy.evaluation.units import rate_text
from understudy.gateway.console.charts import COLOURS, assign_colours, place
from understudy.gateway.console.health import overall_health
from understudy.gateway.console.pages import RoutePages
from understudy.policies.failures import Cause

QUIET_PER_S = 650 / 86_400


@pytest.fixture
def scene(sqlite_store):
    return Scene(sqlite_store)


def charts_of(scene, period=""):
    context = context_of(scene)
    with patch("understudy.gateway.console.pages.render") as render:
        inspect.unwrap(RoutePages.route.fn)(None, context, "books", period)
    return {chart.key: chart for chart in render.call_args.kwargs["charts"]}


def test_healthy_needs_traffic_and_an_evaluator(scene):
    assert health_of(scene).headline == "No traffic"
    record_requests(scene.store, [request(OLD, attempt(OLD), at=scene.now)])
    assert health_of(scene).headline == "Nothing is watching"
    scene.tick()
    assert health_of(scene).headline == "Healthy"
    scene.tick(after_s=7200)
    assert health_of(scene).headline == "Quiet"


def test_a_route_that_rejects_most_requests_is_not_healthy(scene):
    scene.send(10)
    scene.script(OLD, attempt(OLD, "error", cause=Cause.REQUEST))
    scene.send(90)

    assert health_of(scene).headline == "Most requests are rejected"


@pytest.mark.parametrize(("per_s", "failures"), [(QUIET_PER_S, 5), (5, 60)])
def test_failure_is_unhealthy_until_it_ends(scene, per_s, failures):
    scene.behave(OLD, empty=0.24)
    scene.send(600, per_s=per_s)
    healthy = health_of(scene)
    assert healthy.tone == "good"

    scene.behave(OLD, error=1)
    scene.send(failures, per_s=per_s)
    failing = health_of(scene)
    assert failing.headline == "Users are not getting answers"
    assert overall_health([], [healthy, failing]) == failing

    scene.behave(OLD)
    scene.send(400, per_s=per_s)
    assert health_of(scene).tone == "good"


def test_a_quiet_route_is_red_only_while_its_blip_is_recent(scene):
    scene.behave(OLD, empty=0.24)
    scene.send(30, per_s=QUIET_PER_S)
    scene.behave(OLD, error=1)
    scene.send(4, per_s=1)
    assert health_of(scene).tone == "bad"

    scene.behave(OLD, empty=0.24)
    scene.send(3, per_s=QUIET_PER_S)
    after = health_of(scene)
    assert after.tone == "warn" and after.headline.startswith("In trouble at")
    assert "4 of 20 requests failed" in after.detail and "0 of 3 requests failed" in after.detail


def test_a_run_of_luck_on_a_half_broken_route_is_no_recovery(scene):
    scene.report([request(OLD, attempt(OLD, "ok" if n % 4 else "error")) for n in range(200)])
    scene.tick(after_s=60)
    scene.send(6)
    assert health_of(scene).tone == "bad"


def test_an_outage_that_has_ended_is_not_laid_on_a_call_site(scene):
    for outcome, count in (("error", 170), ("ok", 30)):
        records = [request(OLD, attempt(OLD, outcome)) for _ in range(count)]
        for number, record in enumerate(records):
            record.kind = RequestKind("ab"[number % 2])
        scene.tick(after_s=60)
        scene.report(records)
    assert health_of(scene).headline in ("Healthy", "Answering again")


def test_a_busy_route_whose_callers_have_stopped_is_not_green(scene):
    scene.send(50)
    scene.tick(after_s=900)
    assert (health_of(scene).tone, health_of(scene).headline) == ("idle", "Quiet")


def test_rejected_requests_are_counted_though_they_are_not_the_most(scene):
    rejected = attempt(OLD, "error", cause=Cause.REQUEST)
    scene.report([request(OLD, attempt(OLD) if n % 3 else rejected) for n in range(90)])
    health = health_of(scene)
    assert health.tone == "warn" and "rejected 30 requests as invalid" in health.detail


def test_status_says_the_consoles_sentence(scene):
    scene.behave(OLD, error=1)
    scene.send(20)
    health = health_of(scene)
    blocks = list(status_blocks(read_status(scene.store, scene.policy, scene.now)))
    assert blocks[1].text == f"Users are not getting answers. {health.detail}"


def test_one_failed_request_is_neither_health_nor_an_outage(scene):
    scene.behave(OLD, error=1)
    scene.send(1)
    assert health_of(scene).tone == "warn"


def test_a_spike_that_rescues_hide_is_shown(scene):
    scene.deploy(split={NEW.name: 50}, override={NEW.name: "tried"}, rollout={"watch_requests": 50})
    scene.send(600)
    scene.behave(NEW, empty=0.9)
    scene.send(200)
    assert health_of(scene).headline == "Empty answers are spiking"

    charts = charts_of(scene)
    own, seen = charts["empty"], charts["users-empty"]
    assert own.lines[1].points[-1].value > 50 and seen.lines[1].points[-1].value == 0
    assert own.top == seen.top
    # Under three minutes of traffic: by the minute, and not squeezed against the right edge.
    assert (own.span_s, len(own.starts)) == (60, 6)


def test_a_quiet_route_gets_wide_points_that_add_up_and_keep_their_gaps(scene):
    scene.behave(OLD, empty=0.24)
    scene.send(315, per_s=QUIET_PER_S)
    scene.tick(after_s=5 * 3600)
    scene.send(200, per_s=QUIET_PER_S)

    charts = charts_of(scene)
    assert charts["requests"].span_s == 7200
    assert sum(point.value for point in charts["requests"].lines[0].points if point) == 515
    points = charts["empty"].lines[0].points
    assert None in points[1:-1]
    assert all(it.low < it.value < it.high for it in points[1:-1] if it and it.high)
    assert any(it and it.high for it in points)
    # Five minutes hold two or three requests, which have no p95.
    latency = charts_of(scene, "hour")["latency"]
    assert latency.span_s == 300 and not any(it and it.high for it in latency.lines[0].points)


def test_a_busy_route_keeps_its_finest_points(scene):
    scene.send(6000, per_tick=1000, per_s=4)
    assert charts_of(scene, "hour")["requests"].span_s == 60


def test_a_variant_keeps_its_colour_as_others_come_and_go():
    before = assign_colours(["old", "spare"], ["old"])
    after = assign_colours(["new", "old", "spare"], ["old", "gone", "new"])
    assert before.items() < after.items()

    draw, names = random.Random(1), [f"v{number}" for number in range(30)]
    for _ in range(200):
        shown = draw.sample(names, draw.randint(1, COLOURS))
        assert len(set(assign_colours(shown, draw.choices(names, k=20)).values())) == len(shown)


def test_an_interval_is_drawn_on_its_true_side_of_the_margin():
    draw = random.Random(1)
    for _ in range(200):
        low, estimate, high = sorted(draw.uniform(-1, 1) for _ in range(3))
        margin = draw.uniform(0.01, 0.5)
        at = place(Interval(draw.choice(["points", "percent"]), margin, estimate, low, high))
        assert 0 < at.bounds[0] <= at.estimate <= at.bounds[1] < 100 and 0 < at.margin < 100
        assert [end < at.margin for end in at.bounds] == [low < margin, high < margin]
    assert place(Interval("points", 0.05, None, -1, 1)).bounds is None


def test_a_rate_is_never_rounded_to_none_or_all():
    counts = [(0, 0), (0, 9), (1, 10**6), (1, 8), (10**6 - 1, 10**6), (9, 9)]
    texts = [rate_text(Count(*count)) for count in counts]
    assert texts == ["-", "0%", "<0.1%", "12.5%", ">99.9%", "100%"]
