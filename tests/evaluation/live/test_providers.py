import pytest

from tests.bench import simulate_alerts
from tests.support.traffic import OLD, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.ledger.moves import AvoidRequest, avoid_provider, restore_provider
from understudy.evaluation.records import RequestKind
from understudy.policies.errors import ConfigError

LISTED = {"Good": ("good",), "Blank Labs": ("blank/fp8", "blank/eu")}


def two_providers(store, listed=LISTED, **route):
    scene = Scene(store, **route)
    scene.providers = listed
    serve(scene, 100)
    return scene


def serve(scene, count, blank="ok", **fields):
    """Turn about, as far as the ledger lets them."""
    for start in range(0, count, 10):
        names = [it for it in LISTED if LISTED[it][0] not in ignored(scene)]
        turns = [names[n % len(names)] for n in range(start, start + 10)]
        attempts = [
            attempt(OLD, "ok" if it == "Good" else blank, provider=it, **fields) for it in turns
        ]
        scene.report([request(OLD, it) for it in attempts])
    scene.settle()


def ignored(scene):
    return scene.standing.lineup.slugs_to_ignore(OLD.model, scene.now)


def by_hand(scene, provider, duration="1h"):
    asked = AvoidRequest("books", provider, duration)
    return avoid_provider(
        scene.store, scene.policy, asked, lambda *_: {OLD.model: LISTED}, who="ann", now=scene.now
    )


@pytest.mark.parametrize("fault", ["empty", "invalid"])
def test_a_bad_provider_is_avoided_by_its_slugs_and_used_again_once_it_recovers(store, fault):
    scene = two_providers(store)

    serve(scene, 30, fault)
    assert ignored(scene) == ["blank/fp8", "blank/eu"]
    (alert,) = (it for it in scene.status.alerts if it.kind == "provider_avoided")
    assert "`understudy avoid books 'Blank Labs' --clear`" in alert.message
    assert scene.standing.lineup.primary == OLD

    scene.tick(after_s=601)
    serve(scene, 100)
    assert (ignored(scene), scene.alerts) == ([], [])
    assert [len(scene.changes(f"provider_{it}")) for it in ("avoided", "restored")] == [1, 1]


def test_it_is_tried_again_at_once_when_the_others_fail_too(sqlite_store):
    scene = two_providers(sqlite_store)
    serve(scene, 30, "empty")
    assert ignored(scene)

    scene.report([request(OLD, attempt(OLD, "empty", provider="Good")) for _ in range(10)])
    scene.settle()

    assert ignored(scene) == []


@pytest.mark.parametrize(("retry", "is_avoided"), [("ok", False), ("empty", True)])
def test_or_when_they_fail_on_most_unless_it_is_still_blank(sqlite_store, retry, is_avoided):
    scene = two_providers(sqlite_store)
    serve(scene, 30, "empty")
    refused = [attempt(OLD, "error", provider="Good", status=429), attempt(OLD, retry, "retry")]

    turns = [refused, refused, [attempt(OLD, provider="Good")]] * 4
    scene.report([request(OLD, *attempts) for attempts in turns])
    scene.settle()

    assert bool(ignored(scene)) == is_avoided


def test_no_alert_suggests_avoiding_the_last_provider(sqlite_store):
    scene = two_providers(sqlite_store)
    by_hand(scene, "blank")

    scene.report([request(OLD, attempt(OLD, "error", provider="Good")) for _ in range(8)])
    scene.settle()

    assert scene.status.alerts[0].message.endswith("avoid books 'Blank Labs' --clear`.")


@pytest.mark.parametrize("others_every", [1, 8])
def test_one_busy_session_gets_no_provider_avoided(sqlite_store, others_every):
    scene = two_providers(sqlite_store)

    records = []
    for number in range(200):
        hard = attempt(OLD, "empty" if number % 2 else "ok", provider="Blank Labs")
        records.append(request(OLD, hard, user="bob"))
        if number % others_every == 0:
            easy = attempt(OLD, provider=scene.random.choice(list(LISTED)))
            records.append(request(OLD, easy, user=f"u{number}"))
    scene.report(records)
    scene.settle()

    assert (ignored(scene), scene.alerts) == ([], [])


def test_one_that_is_still_bad_is_tried_less_and_less_often(sqlite_store):
    scene = two_providers(sqlite_store)

    for _ in range(3):
        serve(scene, 40, "empty")
        scene.tick(after_s=scene.changes("provider_avoided")[-1].evidence["for_s"])

    lengths_s = [round(it.evidence["for_s"]) for it in scene.changes("provider_avoided")]
    assert lengths_s == [600, 2400, 9600]


@pytest.mark.parametrize(
    ("listed", "route"),
    [(LISTED, {"avoid_providers": False}), ({}, {}), ({"Blank Labs": ("blank",)}, {})],
    ids=["off", "no catalog", "the last"],
)
def test_where_it_cannot_be_avoided_the_alert_names_it(sqlite_store, listed, route):
    scene = two_providers(sqlite_store, listed, **route)

    serve(scene, 40, "empty", generation_id="gen-7", finish_reason="length")

    (alert,) = scene.status.alerts
    assert (ignored(scene), alert.causes) == ([], ("provider Blank Labs",))
    for part in ("came from provider Blank Labs", "finish reason length", "generation gen-7"):
        assert part in alert.message
    assert "Users are affected" in alert.message
    assert alert.message.endswith("`understudy avoid books 'Blank Labs'`.")


def test_requests_that_chose_their_provider_prove_nothing(sqlite_store):
    scene = two_providers(sqlite_store)

    serve(scene, 60, "empty", is_pinned=True)

    assert ignored(scene) == []


@pytest.mark.parametrize(
    "traffic", [simulate_alerts.harder_requests, simulate_alerts.shared_outages]
)
def test_a_provider_is_not_blamed_for_its_requests_or_its_hour(traffic):
    assert simulate_alerts.false_avoidances_per_100_000(0, traffic, requests=2000) == 0


def test_by_hand_it_takes_a_name_or_a_slug_and_spares_the_last(sqlite_store):
    scene = two_providers(sqlite_store, avoid_providers="off")

    by_hand(scene, "BLANK", "30m")
    assert [it.provider for it in scene.status.avoided] == ["Blank Labs"]
    for typed, refusal in [
        (["good"], "last provider"),
        (["Goood"], "Did you mean Good"),
        (["blank", "31d"], "up to 30d"),
    ]:
        with pytest.raises(ConfigError, match=refusal):
            by_hand(scene, *typed)

    assert restore_provider(sqlite_store, "books", "blank labs", who="ann", now=scene.now)
    assert ignored(scene) == []


def test_an_avoidance_ends_with_no_evaluator(sqlite_store):
    scene = Scene(sqlite_store)
    by_hand(scene, "blank")

    scene.now += 3601

    assert (ignored(scene), scene.status.avoided) == ([], [])


def test_the_breakdown_keeps_the_busiest_apart_and_loses_no_request(sqlite_store):
    scene = Scene(sqlite_store)
    records = [request(OLD, attempt(OLD, provider=f"p{n}")) for n in range(100)]
    records += [request(OLD, attempt(OLD, "empty", provider="busy", ms=900)) for _ in range(9)]
    for record in records:
        record.kind = RequestKind(record.attempts[0].provider)

    scene.report(records)

    for slices in (scene.status.providers, scene.status.sites):
        busy = next(it for it in slices if it.name == "busy")
        assert (busy.empty.count, busy.latency.p50_ms) == (9, pytest.approx(900, rel=0.03))
        assert (len(slices), sum(it.empty.of for it in slices)) == (16, 109)


@pytest.mark.parametrize("cause", ["an outage", "long sessions"])
def test_a_provider_is_not_blamed_for_being_absent(sqlite_store, cause):
    scene = two_providers(sqlite_store)
    hung, good = attempt(OLD, "timeout"), attempt(OLD, provider="Good")

    if cause == "an outage":
        scene.report([request(OLD, it) for it in [hung] * 30 + [good] * 30])
    else:
        turns = enumerate([hung, good] * 30)
        scene.report([request(OLD, it, user=f"u{number % 3}") for number, it in turns])
    scene.settle()

    assert ignored(scene) == []
    assert "Their provider is not known" in scene.status.alerts[0].message
