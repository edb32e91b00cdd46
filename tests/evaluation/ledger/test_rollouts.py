from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ledger import Site
from tests.support.trials import NEW, OLD, OTHER, SPARE
from understudy.evaluation.ledger.moves import advance_rollout, end_guard, roll_back_guarded
from understudy.policies.errors import ConfigError
from understudy.policies.routing import Variant


@pytest.fixture
def site(sqlite_store):
    return Site(sqlite_store)


def rolling_out(site, **books):
    site.deploy(**books)
    site.trial()
    site.promote()
    return site


def trip(site, guard, **options):
    return roll_back_guarded(
        site.store,
        "books",
        guard,
        why="Too empty.",
        evidence={"empty": 9},
        now=site.now(),
        **options,
    )


def test_a_rollout_walks_its_steps_and_then_a_watch(site):
    rolling_out(site, fallback=[SPARE])
    assert (site.shares, site.standing.incumbent.name) == ({OLD: 90, NEW: 10}, OLD)
    site.advance()
    assert site.shares == {OLD: 50, NEW: 50}
    site.advance()
    assert (site.shares, site.fallbacks) == ({NEW: 100}, [OLD, SPARE])
    site.advance()
    assert site.standing.lineup.primary_is_watched
    site.advance()

    assert not site.standing.lineup.primary_is_watched
    assert (site.standing.guards, site.fallbacks) == ((), [OLD, SPARE])
    assert [change.kind for change in site.history[1:]] == [
        *("promoted", "stepped", "stepped", "watch_began", "watch_ended")
    ]


def test_a_held_split_does_not_jump_the_steps(site):
    assert rolling_out(site, split={NEW: 70}).shares == {OLD: 90, NEW: 10}


def test_a_step_never_lowers_an_arms_share_nor_takes_anothers(site):
    override = {NEW: "staging", OTHER: "staging"}
    rolling_out(site, split={NEW: 20, OTHER: 60}, override=override)
    assert site.shares == {OLD: 20, NEW: 20, OTHER: 60}

    site.advance()

    assert site.shares == {OLD: 0, NEW: 40, OTHER: 60}


def test_a_rollout_that_would_get_no_requests_is_refused(site):
    with pytest.raises(ConfigError, match="gives 100% to others"):
        rolling_out(site, split={OTHER: 100}, override={OTHER: "staging"})


def test_evaluators_that_saw_the_same_step_take_it_once(store):
    site = rolling_out(Site(store))
    seen = site.standing.rollout

    with ThreadPoolExecutor(4) as pool:
        moves = pool.map(
            lambda _: advance_rollout(store, "books", seen, evidence={}, now=site.now()), range(4)
        )

    assert len([move for move in moves if move]) == 1
    assert site.shares[NEW] == 50


@pytest.mark.parametrize("steps", [0, 2, 3])
def test_the_guard_rolls_back_at_any_step_but_not_to_a_failing_variant(site, steps):
    rolling_out(site).advance(steps)
    (guard,) = site.standing.guards

    assert trip(site, guard, failing={Variant(OLD, OLD).fingerprint}) is None
    change = trip(site, guard)

    assert (change.who, change.evidence["empty"], change.evidence["to"]) == ("evaluator", 9, OLD)
    assert (site.shares, site.fallbacks) == ({OLD: 100}, [])
    assert trip(site, guard) is None


def test_a_guard_from_an_earlier_rollout_cannot_touch_a_later_one(site):
    stale = rolling_out(site).standing
    site.rollback()
    site.force()

    assert trip(site, stale.guards[0]) is None
    assert advance_rollout(site.store, "books", stale.rollout, evidence={}, now=site.now()) is None


def test_steps_cannot_be_skipped_by_ending_the_guard(site):
    (guard,) = rolling_out(site).standing.guards

    assert end_guard(site.store, "books", guard, evidence={}, now=site.now()) is None


def test_a_new_arm_is_guarded_until_its_guard_ends(site):
    site.deploy(split={NEW: 70})
    site.trial()
    site.promote(hold=True)
    (guard,) = site.standing.guards
    assert (site.shares, guard.against.name) == ({OLD: 30, NEW: 70}, OLD)

    assert end_guard(site.store, "books", guard, evidence={}, now=site.now())

    assert trip(site, guard) is None
    assert site.shares == {OLD: 30, NEW: 70}


def test_rollbacks_go_back_through_the_primaries_and_never_forward(site):
    site.deploy()
    site.force(NEW)
    site.force(OTHER)

    assert [site.rollback()[-1].evidence["to"] for _ in range(2)] == [NEW, OLD]
    with pytest.raises(ConfigError, match="no earlier primary"):
        site.rollback()


def test_a_fallback_never_becomes_primary_by_rollback(site):
    site.deploy(primary=SPARE, fallback=[SPARE])
    site.deploy(primary=NEW, fallback=[NEW])

    with pytest.raises(ConfigError, match="no earlier primary"):
        site.rollback()
    with pytest.raises(ConfigError, match="not admitted"):
        site.rollback(NEW)


def test_rollback_pulls_the_latest_arm_before_an_older_promotion(site):
    site.deploy()
    site.force()
    site.deploy(split={OTHER: 70}, override={OTHER: "staging"})

    site.rollback()

    assert (site.shares, site.held) == ({NEW: 100}, [(OTHER, "split")])


def test_a_rollback_by_fingerprint_cannot_be_made_twice(site):
    site.deploy()
    site.force(OTHER)
    site.force(NEW)
    fingerprint = site.standing.incumbent.fingerprint
    site.rollback(fingerprint)

    with pytest.raises(ConfigError, match="not admitted"):
        site.rollback(fingerprint)


def test_rolling_back_the_incumbent_ends_a_rollout_that_was_judged_against_it(site):
    site.deploy()
    site.force(OTHER)
    site.trial()
    site.promote()

    assert [change.kind for change in site.rollback(OTHER)] == ["abandoned", "rolled_back"]
    assert site.shares == {OLD: 100}


def test_a_rollback_to_an_upstream_that_is_gone_is_refused(site):
    local = {"local": {"base_url": "http://127.0.0.1:9/v1"}}
    site.deploy(
        upstreams=local, primary="own", variants={"own": {"model": OLD, "upstream": "local"}}
    )
    site.force()
    site.advance()
    site.deploy(primary=NEW, fallback=[SPARE])

    with pytest.raises(ConfigError, match="no longer has 'local'"):
        site.rollback()
