from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ledger import Site
from tests.support.trials import NEW, OLD, OTHER, SHADOW, mixed, policy_of, side, stop_trial
from understudy.evaluation.gate.review import review
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.trials.trial import find_trial
from understudy.policies.answers import Outcome
from understudy.policies.errors import ConfigError

DAY = 86_400
OFTEN_EMPTY = mixed(400, 4, side(Outcome.EMPTY))
SLOW = [side(latency_ms=5000)]


@pytest.fixture
def site(sqlite_store):
    site = Site(sqlite_store)
    site.deploy(shadow=SHADOW)
    return site


def settled(site, trial):
    return not review(site.store, site.policy, trial, site.now()).pairs


def is_open(site, trial):
    return find_trial(site.store, "books", trial.incumbent, trial.candidate, trial.rule) == trial


def test_a_fail_is_refused_on_the_record_without_its_text(store):
    site = Site(store)
    site.deploy()
    site.trial(OFTEN_EMPTY, text="a user's words")

    assert site.promote().result == site.promote(hold=True).result == "refused"

    assert site.shares == {OLD: 100}
    assert len(history(store, "books", kinds=["refused"])) == 2
    assert site.history[-1].evidence["checks"][0]["candidate"] == {"count": 100, "of": 400}
    assert "words" not in str(site.history)


def test_a_pass_does_not_cover_an_edit_of_the_variant_but_survives_its_renaming(site):
    site.deploy(variants={"mini": {"model": NEW, "params": {"temperature": 0}}})
    site.trial(name="mini")

    site.deploy(
        variants={
            "mini": {"model": NEW, "params": {"temperature": 1}},
            "small": {"model": NEW, "params": {"temperature": 0}},
        }
    )

    assert site.promote("mini").result == "refused"
    assert site.promote("small").result == "done"


def test_a_pass_does_not_cover_another_answer_rule(site):
    site.trial()
    site.deploy(answer={"requires": "books"})

    assert site.promote().result == "refused"


def test_renaming_a_route_does_not_hide_its_earlier_trials(site):
    site.trial(OFTEN_EMPTY)
    site.route = "search"
    site.deploy(policy_of({"search": {"primary": OLD, "match": ["books"]}}))
    site.trial()

    assert site.promote().report.trials == 2


def test_a_pass_against_a_former_incumbent_is_no_pass(site):
    site.trial()
    site.force(OTHER)

    assert site.promote().report.pairs == 0
    assert site.shares == {OTHER: 100}


@pytest.mark.parametrize("sides", [None, OFTEN_EMPTY])
def test_a_verdict_expires_however_many_pairs_follow_it(site, sides):
    trial = site.trial(sides)
    site.clock += 13 * DAY
    site.trial(sides)
    assert settled(site, trial) and is_open(site, trial)

    site.clock += DAY

    promotion = site.promote()
    assert (promotion.result, promotion.report.verdict) == ("refused", "inconclusive")
    assert "expired" in promotion.message
    assert settled(site, trial) and not is_open(site, trial)


def test_a_rolled_back_variant_needs_a_new_trial(site):
    first = site.trial()
    site.promote()
    site.rollback()
    site.trial()

    assert site.promote().result == "refused"

    assert settled(site, first) and not is_open(site, first)
    second = site.trial()
    assert settled(site, first) and is_open(site, second)
    promotion = site.promote()
    assert (promotion.result, promotion.report.trials) == ("done", 2)


def test_a_margin_loosened_after_the_fact_shows_in_the_report_and_in_history(site):
    site.trial(OFTEN_EMPTY)
    site.policy = policy_of(shadow=SHADOW, gate={"empty_margin_points": 60})
    warning = "changed after this trial began: gate.empty_margin_points from 5 to 60"

    assert warning in assess(site.store, site.policy, "books", NEW, now=site.now()).notes[0]
    site.promote()

    loosened, promoted = site.history[-2:]
    assert (loosened.kind, loosened.who, promoted.kind) == ("gate_changed", "me", "promoted")
    assert warning in promoted.evidence["notes"][0]


def test_accept_waives_one_check_for_the_gate_and_the_guard(site):
    site.trial(SLOW * 200)

    assert site.promote(accept=("empty",), reason="no matter").result == "refused"
    assert site.promote(accept=("latency",), reason="a batch job").result == "done"

    assert site.standing.guards[0].waived == ("latency",)
    assert (site.history[-1].why, site.shares[NEW]) == ("a batch job", 10)


def test_accepting_an_early_fail_resumes_scoring_until_the_rest_is_decided(site):
    trial = site.trial(SLOW * 10)
    assert not settled(site, trial)
    site.trial(SLOW * 30)
    assert settled(site, trial)

    assert "Scoring goes on" in site.promote(accept=("latency",), reason="a batch job").message

    assert not settled(site, trial)
    site.trial(SLOW * 200)
    assert settled(site, trial)


def test_accepting_an_undecided_check_neither_stops_the_trial_nor_revives_old_evidence(site):
    site.deploy(shadow=SHADOW, gate={"agree_on": "label"})
    trial = site.trial([side()] * 30)
    site.promote(accept=("agreement",), reason="rarely present")
    site.trial()
    assert not settled(site, trial)

    site.clock += 14 * DAY

    assert site.promote(accept=("agreement",), reason="rarely present").result == "refused"
    assert settled(site, trial) and not is_open(site, trial)


def test_accepting_every_check_is_no_way_round_force(site):
    promotion = site.promote(accept=("empty", "failure", "latency"), reason="all of them")

    assert (promotion.result, site.shares) == ("refused", {OLD: 100})


def test_raising_the_output_limit_restarts_a_trial_that_it_blocked(site):
    trial = site.trial(mixed(200, 2, side(cut_by_our_limit=True)))
    assert not settled(site, trial)

    site.deploy(shadow=SHADOW | {"max_output_tokens": 16_000})

    assert settled(site, trial) and not is_open(site, trial)
    assert not settled(site, site.trial([side(cut_by_our_limit=True)]))


def test_a_stopped_trial_is_no_pass(site):
    site.trial()
    stop_trial(site.store, "The model is gone.", "Choose another.")

    assert site.promote().result == "refused"


def test_one_rollout_climbs_at_a_time_unless_forced(site):
    site.trial()
    site.trial(name=OTHER)
    site.promote()

    assert site.promote().result == site.promote(hold=True).result == "already_done"
    with pytest.raises(ConfigError, match=f"{NEW} is rolling out on books, at 10%"):
        site.promote(OTHER)

    assert [change.kind for change in site.force(OTHER).changes] == ["abandoned", "forced"]
    assert site.shares == {OTHER: 100}


def test_promotions_that_race_start_one_rollout(store):
    site = Site(store)
    site.deploy()
    site.trial()

    def attempt(_):
        try:
            return site.promote().result
        except ConfigError:
            return "too late"

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(attempt, range(4))).count("done") == 1
    assert len(history(store, "books", kinds=["promoted"])) == 1
