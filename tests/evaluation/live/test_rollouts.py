import msgspec
import pytest

from tests.support.traffic import NEW, OLD, SPARE, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.ledger.moves import AvoidRequest, avoid_provider
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.store.tables import watch_states
from understudy.policies.errors import ConfigError

SHORT = {"steps_percent": [10, 50, 100], "min_requests": 10, "watch_requests": 30}
AT_ONCE = {"steps_percent": [100]}


def promoted(store, *, usual_empty=0.02, terms=None, rollout=AT_ONCE, **route):
    """NEW has been promoted over OLD, whose usual ways are known from 300 requests."""
    scene = Scene(store, rollout=rollout, **route)
    for variant in (OLD, NEW):
        scene.behave(variant, empty=usual_empty)
    scene.send(300, per_tick=300)
    scene.promote(**terms or {})
    return scene


def rolled_back_for(scene):
    scene.settle()
    return [change.evidence["check"] for change in scene.changes("rolled_back")]


def shares(scene):
    return {arm.variant.name: arm.percent for arm in scene.standing.lineup.shares()}


def many(count, *attempts, **fields):
    return [request(NEW, *attempts, **fields) for _ in range(count)]


def test_a_good_variant_walks_every_step_and_then_the_watch(store):
    scene = promoted(store, usual_empty=0, rollout=SHORT)

    scene.send(220, per_tick=10)

    assert [change.evidence["percent"] for change in scene.changes("stepped")] == [50, 100]
    assert min(change.evidence["requests"] for change in scene.changes("stepped")) >= 10
    assert scene.changes("watch_ended")[0].evidence["requests"] >= 30
    assert (scene.status.primary, scene.status.rollout, scene.alerts) == (NEW.name, None, [])


def test_after_its_watch_a_variant_only_alerts(sqlite_store):
    scene = promoted(sqlite_store, rollout={**SHORT, **AT_ONCE})
    scene.send(100, per_tick=20)

    scene.behave(NEW, empty=1)
    scene.send(40)

    assert rolled_back_for(scene) == []
    assert scene.alerts == [("empty_spike", NEW.name)]


@pytest.mark.parametrize("usual_empty", [0.02, 0.24])
def test_a_variant_that_goes_empty_is_rolled_back_within_20(sqlite_store, usual_empty):
    scene = promoted(sqlite_store, usual_empty=usual_empty)
    scene.behave(NEW, empty=1)

    while len(scene.sent) < 340 and not scene.standing.rolled_back_at:
        scene.send(1)

    assert sum(record.assigned == NEW.name for record in scene.sent) <= 20
    assert rolled_back_for(scene) == ["empty"]
    assert (scene.status.primary, scene.alerts) == (OLD.name, [("rolled_back", NEW.name)])
    assert "for lab/old at the same time" in scene.status.alerts[0].message


def test_a_gross_fault_does_not_wait_for_the_slowest_requests(sqlite_store):
    scene = Scene(sqlite_store, rollout=AT_ONCE)
    scene.report([request(OLD, attempt(OLD, ms=ms)) for ms in [7000] * 270 + [30_000] * 30])
    scene.tick(after_s=60)
    scene.promote()
    scene.report(many(15, attempt(NEW, "empty"), attempt(OLD, "ok", "fallback")))
    scene.tick(after_s=8)
    assert shares(scene) == {OLD.name: 50, NEW.name: 50}
    scene.behave(NEW, empty=1)
    scene.send(20)
    scene.tick(after_s=3)

    assert rolled_back_for(scene) == ["empty"]
    assert scene.changes("rolled_back")[0].evidence["margin_points"] == 5


@pytest.mark.parametrize("is_fault", [False, True])
def test_the_rescued_tail_of_a_burst_is_judged_with_the_rest_of_it(sqlite_store, is_fault):
    scene = promoted(sqlite_store, usual_empty=0.24)
    rescued = [attempt(NEW, "empty"), attempt(OLD, "ok", "fallback")]
    tail = many(60, *rescued, at=scene.now + 0.1)

    scene.report(many(200, *(rescued if is_fault else [attempt(NEW)])), per_s=200)
    scene.settle()
    record_requests(sqlite_store, tail)
    scene.behave(NEW, empty=1 if is_fault else 0.24)
    scene.settle()
    scene.send(60, per_tick=20)

    assert rolled_back_for(scene) == ["empty"] * is_fault
    assert scene.alerts == [("rolled_back", NEW.name)] * is_fault


def test_a_renamed_route_keeps_its_guard_and_what_was_usual(store):
    scene = promoted(store)
    scene.send(20)
    scene.settle()

    scene.rename("search")
    scene.settle()
    assert scene.status.rollout.guard.requests == Count(20, 50)
    scene.behave(NEW, empty=1)
    scene.send(30, per_tick=10)

    assert rolled_back_for(scene) == ["empty"]


def test_a_canary_is_rolled_back_at_its_first_step(store):
    scene = promoted(store, usual_empty=0.24, rollout={"min_requests": 5})
    scene.behave(NEW, empty=1)

    scene.send(200, per_tick=10)

    assert rolled_back_for(scene) == ["empty"]
    # Five requests were enough for the step, but not while they looked so bad.
    assert scene.changes("stepped") == []


def test_a_forced_variant_is_guarded_with_no_history_at_all(sqlite_store):
    scene = Scene(sqlite_store)
    scene.promote(force=True)
    scene.behave(NEW, empty=1)

    scene.send(60, per_tick=10)

    assert rolled_back_for(scene) == ["empty"]


@pytest.mark.parametrize(
    ("attempts", "check"),
    [
        ([attempt(NEW, "refused")], "empty"),
        ([attempt(NEW, "error"), attempt(OLD, "ok", "fallback")], "failure"),
        ([attempt(NEW, "error"), attempt(NEW, "ok", "retry")], "failure"),
        ([attempt(NEW, "error", cause="request"), attempt(OLD, "ok", "fallback")], "failure"),
        ([attempt(NEW, "error", cause="account"), attempt(OLD, "ok", "fallback")], "failure"),
        ([attempt(NEW, "ok", ms=900)], "latency"),
        ([attempt(NEW, "lost", ms=300), attempt(OLD, "ok", "hedge")], "latency"),
    ],
)
def test_faults_that_users_never_see_roll_it_back(sqlite_store, attempts, check):
    scene = promoted(sqlite_store)

    scene.script(NEW, *attempts)
    scene.send(40, per_tick=10)

    assert rolled_back_for(scene) == [check]


@pytest.mark.parametrize(
    "attempts",
    [
        [attempt(NEW, "cancelled", ms=900)],
        [attempt(it, "error", cause="request") for it in (NEW, OLD)],
        [attempt(OLD, "ok", "fallback")],
        [attempt(NEW, "error", cause="account")],
        [attempt(it, "timeout") for it in (NEW, OLD)],
        [attempt(it, "empty") for it in (NEW, OLD)],
        [attempt(NEW, "lost", ms=2000), attempt(OLD, "ok", "hedge", ms=1700)],
    ],
)
def test_what_is_not_proven_its_fault_neither_rolls_it_back_nor_moves_it_on(sqlite_store, attempts):
    scene = promoted(sqlite_store)

    scene.report(many(200, *attempts))

    assert rolled_back_for(scene) == []
    assert scene.changes("watch_began") == []


def test_an_early_hedge_that_beats_a_quick_attempt_does_not_make_it_slow(sqlite_store):
    scene = promoted(sqlite_store)
    beaten = [attempt(NEW, "lost", ms=80), attempt(OLD, "ok", "hedge", ms=60)]

    scene.report([it for _ in range(50) for it in (request(NEW, *beaten), *many(1, attempt(NEW)))])

    assert rolled_back_for(scene) == []


def test_a_stream_is_judged_by_its_first_output_against_other_streams(sqlite_store):
    scene = Scene(sqlite_store, rollout=AT_ONCE)
    scene.report([request(OLD, attempt(OLD, ms=2000, first_ms=100)) for _ in range(100)])
    scene.promote()

    scene.report(many(40, attempt(NEW, ms=4000, first_ms=100)) + many(40, attempt(NEW, ms=2000)))
    assert rolled_back_for(scene) == []
    scene.script(NEW, attempt(NEW, ms=2000, first_ms=1000))
    scene.script(OLD, attempt(OLD, ms=2000, first_ms=100))
    scene.send(60, per_tick=10)
    assert rolled_back_for(scene) == ["latency"]


@pytest.mark.parametrize("percent", [10, 100])
@pytest.mark.parametrize("fault", ["error", "empty"])
def test_an_outage_of_every_variant_blames_none_then_or_afterwards(sqlite_store, percent, fault):
    steps = sorted({percent, 100})
    scene = promoted(sqlite_store, rollout={"steps_percent": steps, "min_requests": 1000})
    for chances in ({fault: 1}, {}):
        for variant in (OLD, NEW):
            scene.behave(variant, **chances)
        scene.send(300, per_tick=150)
        scene.settle()

    scene.send(200, per_tick=200)

    assert rolled_back_for(scene) == []
    assert (scene.alerts, shares(scene)[NEW.name]) == ([], percent)


def test_a_lasting_rise_for_both_is_watched_side_by_side_and_then_it_takes_over(sqlite_store):
    scene = promoted(sqlite_store, usual_empty=0.24, rollout={**AT_ONCE, "watch_requests": 100})
    for variant in (OLD, NEW):
        scene.behave(variant, empty=0.7)

    scene.send(200)
    assert shares(scene) == {OLD.name: 50, NEW.name: 50}
    assert (scene.status.primary, scene.status.rollout.guard.is_compared) == (NEW.name, True)
    assert ("rollback_blocked", NEW.name) in scene.alerts
    scene.send(1600, per_tick=200)

    assert (rolled_back_for(scene), shares(scene)) == ([], {NEW.name: 100})
    assert scene.changes("watch_ended")


def test_users_are_not_kept_on_an_incumbent_that_proves_the_worse(sqlite_store):
    scene = promoted(sqlite_store)
    scene.script(OLD, attempt(OLD, "refused"))
    scene.behave(NEW, refused=0.3)

    scene.send(300)

    assert (rolled_back_for(scene), shares(scene)) == ([], {NEW.name: 100})
    assert scene.changes("comparison_ended")


def test_a_breaker_that_an_outage_left_open_is_not_held_against_it(sqlite_store):
    scene = promoted(sqlite_store)
    scene.report(many(8, attempt(NEW, "error"), attempt(OLD, "error", "fallback")))

    scene.report(many(75, attempt(OLD, "ok", "fallback")))
    assert rolled_back_for(scene) == []

    scene.behave(NEW, error=1)
    scene.send(40, per_tick=10)
    assert rolled_back_for(scene) == ["failure"]


def test_nothing_rolls_back_to_a_variant_that_is_failing(store):
    scene = promoted(store, fallback=[SPARE.name])
    scene.behave(OLD, error=1)
    scene.behave(NEW, empty=1)

    scene.send(30)
    assert rolled_back_for(scene) == []
    assert ("rollback_blocked", NEW.name) in scene.alerts
    assert shares(scene) == {NEW.name: 100}

    scene.behave(OLD)
    scene.send(40, per_tick=10)
    assert rolled_back_for(scene) == ["empty"]
    assert ("rollback_blocked", NEW.name) not in scene.alerts


@pytest.mark.parametrize("fields", [{"user": "u1"}, {"body": 7}])
@pytest.mark.parametrize("fault", [{"outcome": "empty"}, {"outcome": "invalid"}, {"ms": 900}])
def test_one_user_or_one_repeated_request_counts_once_on_every_check(sqlite_store, fields, fault):
    scene = promoted(sqlite_store, rollout={"steps_percent": [50, 100]})
    scene.script(NEW, attempt(NEW, **fault), attempt(OLD, "ok", "fallback"))

    scene.send(200, per_tick=200, **fields)
    scene.settle()

    assert (scene.changes("comparison_began"), scene.alerts) == ([], [])


def test_one_id_for_a_whole_application_is_not_taken_for_one_user(sqlite_store):
    scene = Scene(sqlite_store, rollout=AT_ONCE)
    scene.send(100, user="backend")
    scene.promote()
    scene.behave(NEW, empty=1)

    scene.send(40, per_tick=10, user="backend")

    assert rolled_back_for(scene) == ["empty"]


@pytest.mark.parametrize("users", ["abc" * 4, "ab" * 6])
def test_a_fault_that_meets_each_of_a_few_users_is_no_repeat(sqlite_store, users):
    scene = promoted(sqlite_store)
    scene.behave(NEW, empty=1)

    for user in users:
        scene.send(4, user=user)

    assert rolled_back_for(scene) == ["empty"]


def test_one_session_that_is_half_the_traffic_and_half_empty_rolls_nothing_back(sqlite_store):
    scene = promoted(sqlite_store, rollout={"steps_percent": [50, 100], "min_requests": 1000})

    records = []
    for number in range(150):
        hard, easy = scene.random.choice(["empty", "ok"]), scene.random.choice([OLD, NEW])
        records += many(1, attempt(NEW, hard), user="bob")
        records.append(request(easy, attempt(easy), user=f"u{number}"))
    scene.report(records)

    assert (rolled_back_for(scene), scene.changes("comparison_began"), scene.alerts) == ([], [], [])


@pytest.mark.parametrize("avoid_providers", ["auto", "off"])
def test_one_blank_provider_is_avoided_or_else_named_in_the_rollback(sqlite_store, avoid_providers):
    scene = promoted(sqlite_store, usual_empty=0, avoid_providers=avoid_providers)
    scene.providers = {"Alpha": ("alpha",), "Beta": ("beta",)}
    blank = [attempt(NEW, "empty", provider="Alpha"), attempt(OLD, "ok", "fallback")]

    # Beta serves too few to prove anything before the guard has its own proof.
    while len(scene.sent) < 400 and not (
        scene.standing.lineup.avoided or scene.standing.rolled_back_at
    ):
        is_alpha = sum(it.assigned == NEW.name for it in scene.sent) % 4
        scene.script(NEW, *(blank if is_alpha else [attempt(NEW, provider="Beta")]))
        scene.send(1)

    if avoid_providers == "auto":
        scene.script(NEW, attempt(NEW, provider="Beta"))
        scene.send(10)
        assert [it.provider for it in scene.status.avoided] == ["Alpha"]
        assert (rolled_back_for(scene), shares(scene)) == ([], {NEW.name: 100})
        scene.script(NEW, attempt(NEW, "empty", provider="Beta"), blank[1])
        scene.send(50, per_tick=10)
        assert rolled_back_for(scene) == ["empty"]
    else:
        assert "may be provider Alpha's" in scene.changes("rolled_back")[0].why


def test_avoiding_a_provider_by_hand_starts_its_checks_afresh(sqlite_store):
    scene = promoted(sqlite_store)
    scene.report(many(10, attempt(NEW, "empty", provider="Alpha"), attempt(OLD, "ok", "fallback")))
    scene.settle()
    assert shares(scene) == {OLD.name: 50, NEW.name: 50}

    listed = {NEW.model: {"Alpha": ("alpha",), "Beta": ("beta",)}}
    asked = AvoidRequest("books", "Alpha", "1h")
    avoid_provider(sqlite_store, scene.policy, asked, lambda *_: listed, who="ann", now=scene.now)
    scene.settle()

    assert shares(scene) == {NEW.name: 100}


def test_one_users_complaints_count_once(sqlite_store):
    rollout = {**AT_ONCE, "feedback": {"liked": {"bad": False}}}
    scene = Scene(sqlite_store, rollout=rollout)
    scene.send(60)
    scene.give_feedback(scene.sent, "liked", True)
    scene.settle()
    scene.promote()

    for user in ("u1", None):
        assert scene.changes("comparison_began") == []
        scene.send(30, user=user)
        scene.give_feedback(scene.sent[-30:], "liked", False)
        scene.settle()

    assert scene.changes("comparison_began")


def test_an_accepted_check_does_not_roll_it_back(sqlite_store):
    scene = promoted(sqlite_store, terms={"accept": ("latency",)})

    scene.report(many(30, attempt(NEW, ms=900)))
    scene.report(many(30, attempt(NEW, "lost", ms=900), attempt(OLD, "ok", "hedge")))
    scene.report(many(30, attempt(OLD, "ok", "fallback")))

    assert rolled_back_for(scene) == []


@pytest.mark.parametrize(("empty", "ending"), [(1, "rolled_back"), (0, "watch_ended")])
def test_a_newly_admitted_arm_has_the_same_guard(sqlite_store, empty, ending):
    scene = promoted(sqlite_store, terms={"hold": True}, rollout=SHORT, split={NEW.name: 70})
    scene.behave(NEW, empty=empty)
    assert scene.status.guarded_arms[0].requests == Count(0, 30)

    scene.send(100, per_tick=25)

    assert [change.variant for change in scene.changes(ending)] == [NEW.name]
    assert (scene.status.guarded_arms, len(scene.status.held)) == ([], empty)


def test_an_arm_with_every_request_gives_half_back_to_be_compared(sqlite_store):
    scene = promoted(sqlite_store, terms={"hold": True}, split={NEW.name: 100})
    scene.behave(NEW, empty=1)

    scene.send(10)
    assert shares(scene) == {OLD.name: 50, NEW.name: 50}
    scene.send(30)

    assert rolled_back_for(scene) == ["empty"]


@pytest.mark.parametrize("bad", [True, False])
@pytest.mark.parametrize(("complaints", "checks"), [(10, []), (45, ["feedback verdict"])])
def test_feedback_guards_a_rollout(sqlite_store, bad, complaints, checks):
    def reply(records, complaints):
        scene.random.shuffle(records)
        scene.give_feedback(records[:complaints], "verdict", bad)
        scene.give_feedback(records[complaints:50], "verdict", not bad)

    scene = Scene(sqlite_store, rollout={**AT_ONCE, "feedback": {"verdict": {"bad": bad}}})
    scene.send(60)
    reply(scene.sent[:], complaints=10)
    scene.settle()
    scene.promote()
    for _ in range(2):
        scene.sent = []
        scene.send(100)
        for variant, its_complaints in ((NEW, complaints), (OLD, 10)):
            reply([it for it in scene.sent if it.assigned == variant.name], its_complaints)
        scene.settle()

    assert rolled_back_for(scene) == checks


def test_a_rollback_that_a_crash_prevented_is_made_by_the_next_evaluator(store, monkeypatch):
    scene = promoted(store, rollout={"steps_percent": [50, 100]})
    with monkeypatch.context() as crashed:
        crashed.setattr("understudy.evaluation.live.watch.make_moves", lambda *_: False)
        scene.behave(NEW, empty=1)
        scene.send(40)
        assert rolled_back_for(scene) == []

    assert rolled_back_for(scene) == ["empty"]


def test_a_second_rollout_starts_with_a_clean_slate(sqlite_store):
    scene = promoted(sqlite_store)
    scene.behave(NEW, empty=1)
    scene.send(40, per_tick=10)
    scene.tick(after_s=3600)

    scene.behave(NEW)
    scene.promote()
    scene.send(10)

    assert rolled_back_for(scene) == ["empty"]
    assert (scene.status.rollout.guard.requests, scene.alerts) == (Count(10, 50), [])


def test_a_clock_that_is_set_back_after_a_promotion_does_not_blind_the_guard(store):
    scene = promoted(store)
    scene.send(20)
    scene.now -= 3600
    scene.behave(NEW, empty=1)

    scene.send(60, per_tick=20)

    assert rolled_back_for(scene) == ["empty"]


def test_nor_does_it_stall_a_rollout(sqlite_store):
    scene = promoted(sqlite_store, usual_empty=0, rollout=SHORT)
    scene.now -= 3600

    scene.send(240, per_tick=10)

    assert scene.changes("watch_ended")


@pytest.mark.parametrize("skew_s", [-3600, 3600])
def test_nor_does_a_gateway_whose_clock_alone_is_wrong(sqlite_store, skew_s):
    scene = promoted(sqlite_store)
    scene.tick(after_s=130)

    turns = [(NEW, "empty"), (OLD, "ok")] * 20
    at = scene.now + skew_s
    record_requests(
        sqlite_store,
        [request(it, attempt(it, did), at=at + n / 5) for n, (it, did) in enumerate(turns)],
    )
    scene.settle()

    assert rolled_back_for(scene) == ["empty"]


def test_a_watch_from_a_newer_release_is_refused_untouched(sqlite_store):
    scene, newer = promoted(sqlite_store), msgspec.msgpack.encode({"version": 99, "histories": 1})
    with sqlite_store.write() as db:
        db.execute(watch_states.update().values(state=newer))

    scene.settle()

    with pytest.raises(ConfigError, match="newer Understudy"):
        assert scene.status
    with sqlite_store.read() as db:
        assert db.execute(watch_states.select()).one().state == newer
