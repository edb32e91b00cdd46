"""Faults that show only in when requests end: hangs, slow models and sessions."""

import pytest

from tests.support.traffic import NEW, OLD, SPARE
from tests.support.watched_gateway import WatchedGateway

STALL = {"fault": "stall"}


@pytest.fixture
def watched(sqlite_store):
    built = []

    def build(old, **route):
        built.append(WatchedGateway(sqlite_store, {"*": {}}, **route))
        built[0].set_model(OLD.name, old)
        return built[0]

    yield build
    built[0].close()


def takes(ms, **more):
    return {"latency_ms": {"median": ms, "p95": 1.5 * ms}, **more}


def with_beta(ms=1000, **does):
    other = {"provider": "Beta", "percent": 50, "does": does}
    return takes(ms, provider="Alpha", other_endpoints=[other])


def promote(served, new, **traffic):
    served.send(60, 1, **traffic)
    served.send(30, 0)
    served.scene.promote(force=True)
    served.set_model(NEW.name, new)


def rollbacks(served):
    return served.scene.changes("rolled_back")


@pytest.mark.parametrize(("answered", "within_s"), [(60, 20), (0, 130)])
def test_a_hang_alerts_while_its_few_callers_still_wait(watched, answered, within_s):
    served = watched(takes(1000), tick_s=3)
    served.send(answered, 0.99)
    served.set_model(OLD.name, STALL)

    served.send(1, 0.9)
    served.send(within_s, 0, lambda: served.alerts)
    assert served.alerts["requests_failing"].causes == ("the upstream hangs",)
    assert served.scene.status.total.users_failed.count == 0

    served.tick_s = 300
    served.send(900, 0)
    assert served.scene.status.total.users_failed.count == 3
    served.set_model(OLD.name, takes(1000))
    served.send(1, 0.01)
    assert served.scene.alerts == []


@pytest.mark.parametrize(
    ("model", "per_s"),
    [
        (takes(1000, sometimes=[{"percent": 20, "latency_ms": 80_000}]), 1.5),
        (takes(50_000, sometimes=[{"percent": 40, "fault": "blank", "latency_ms": 300}]), 2),
    ],
    ids=["some answers are long", "empty answers come first"],
)
def test_a_slow_route_begins_with_no_alert(watched, model, per_s):
    served = watched(model, tick_s=10)

    served.send(80, per_s)

    assert served.alerts == {}


@pytest.mark.parametrize(
    ("stream", "fallback", "said"),
    [(True, [SPARE.name], "failed or hung on"), (False, [], "has stopped answering")],
)
def test_a_provider_that_hangs_is_avoided(watched, stream, fallback, said):
    served = watched(with_beta(), fallback=fallback, tick_s=8)
    traffic = {"fields": lambda _: {"stream": stream}}
    served.send(60, 1, **traffic)
    served.set_model(OLD.name, with_beta(**STALL))

    served.send(120, 1, lambda: served.scene.standing.lineup.avoided, **traffic)
    # The hangs from before are still to be reported, and are no reason to try it again.
    served.send(16, 1, **traffic)

    (avoided,) = served.scene.standing.lineup.avoided
    assert (avoided.provider, said in avoided.why) == ("Beta", True)
    assert not any("evenly" in alert.message for alert in served.alerts.values())


def test_a_slow_new_model_is_not_rolled_back_for_a_blank_provider(watched):
    served = watched(takes(15_000), tick_s=5)
    promote(served, with_beta(20_000, fault="blank", latency_ms=200))

    served.send(80, 2)

    assert [it.provider for it in served.scene.standing.lineup.avoided] == ["Beta"]
    assert rollbacks(served) == []


def test_nor_for_empty_answers_that_both_give_and_that_overtake_its_good_ones(watched):
    served = watched(takes(1000), gate={"slow_after_ms": 60_000})
    often_empty = {"sometimes": [{"percent": 45, "fault": "blank", "latency_ms": 200}]}
    promote(served, takes(8000, **often_empty))
    served.set_model(OLD.name, takes(1000, **often_empty))

    served.send(24, 8)

    assert served.scene.changes("comparison_began")
    assert rollbacks(served) == []


@pytest.mark.parametrize("leave_ms", [None, 5000])
def test_nor_for_a_slowdown_that_takes_it_past_a_limit_first(watched, leave_ms):
    served = watched(takes(1000), tick_s=10)
    promote(served, takes(4200))
    served.set_model(OLD.name, takes(3000))

    served.send(120, 1, fields=lambda _: {"leave_ms": leave_ms})

    assert served.scene.changes("comparison_began")
    assert rollbacks(served) == []


def test_one_session_with_all_the_traffic_is_split_for_a_comparison(watched):
    served, traffic = watched(takes(300), tick_s=3), {"fields": lambda _: {"session_id": "app"}}
    promote(served, takes(300, fault="blank"), **traffic)

    served.send(60, 1, lambda: rollbacks(served), **traffic)

    assert rollbacks(served)[0].evidence["check"] == "empty"
