"""Splitting a route by call site, and joining it again, never gets round the ledger."""

import pytest

from tests.support.ledger import Site
from tests.support.trials import NEW, OLD, OTHER, policy_of
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.ledger.storage import read_standings
from understudy.policies.errors import ConfigError

MODEL = "app/model"
WHOLE = {"books": {"primary": OLD, "match": [MODEL]}}
REFUSED = pytest.raises(ConfigError, match="without a verdict")


def part(text="find", primary=OLD, model=MODEL, **keys):
    return {"primary": primary, "match": [{"model": model, "system_contains": text}], **keys}


@pytest.fixture
def site(sqlite_store):
    made = Site(sqlite_store)
    made.deploy(policy_of(WHOLE))
    return made


def deploy(site, **routes):
    return site.deploy(policy_of(WHOLE | routes))


def force(site, route, name=NEW):
    site.route = route
    site.force(name)


def serving(site):
    return {key: it.incumbent.name for key, it in read_standings(site.store, site.policy).items()}


@pytest.mark.parametrize("model", [MODEL, "books", "understudy/books"])
def test_a_call_sites_new_primary_is_held_and_is_then_promoted_by_itself(site, model):
    assert "inherited" in deploy(site, finder=part(primary=NEW, model=model))
    site.route = "finder"
    assert (site.shares, site.held) == ({OLD: 100}, [(NEW, "primary")])

    site.force()

    assert serving(site) == {"books": OLD, "finder": NEW}
    assert reconcile(site.store, site.policy, who="again", now=site.now()) == []


def test_a_narrower_entry_inherits_from_the_call_site_that_had_its_requests(site):
    deploy(site, finder=part())
    force(site, "finder")

    deploy(site, finder=part(), narrow=part("find a poem", OTHER), unrelated=part("summarise it"))

    assert serving(site) == {"books": OLD, "finder": NEW, "narrow": NEW, "unrelated": OLD}


@pytest.mark.parametrize(
    "widened",
    [
        {"finder": part("f", NEW)},
        {"finder": part("other words", NEW)},
        {"finder": {"primary": NEW, "match": [MODEL]}, "books": {"primary": OLD}},
    ],
)
def test_a_promoted_call_site_cannot_widen_to_requests_that_it_was_not_tried_on(site, widened):
    deploy(site, finder=part())
    force(site, "finder")

    with REFUSED:
        deploy(site, **widened)


@pytest.mark.parametrize("after", [{}, {"hard": part("words that no prompt has")}])
def test_hard_requests_cannot_be_set_aside_for_a_promotion_and_then_put_back(site, after):
    deploy(site, hard=part())
    # A replica with the old file hands them back, and the next reconciling undoes that.
    reconcile(site.store, policy_of(WHOLE), who="stale", now=site.now())
    force(site, "books")

    with REFUSED:
        deploy(site, **after)

    force(site, "hard")
    deploy(site, **after)
    force(site, "books", OTHER)
    assert serving(site)["books"] == OTHER


def test_a_new_entry_that_outranks_a_call_site_cannot_give_it_an_untried_primary(site):
    deploy(site, hard=part())
    force(site, "books")

    with REFUSED:
        deploy(site, hard=part(), thief=part("other words of its prompt", NEW))

    deploy(site, hard=part(), thief=part("other words", NEW, override={NEW: "no overlap"}))


@pytest.mark.parametrize("holder", ["hard", "books"])
def test_removing_the_winner_of_an_overlap_cannot_give_its_requests_an_untried_primary(
    site, holder
):
    winner = part("longer words")
    if holder == "books":
        winner["match"].append(MODEL)
    deploy(site, finder=part(), **{holder: winner})
    force(site, "finder")

    with REFUSED:
        deploy(site, finder=part())

    force(site, holder)
    force(site, holder, OLD)
    deploy(site, finder=part())
    force(site, "finder", OTHER)
    deploy(site, finder=part())
    assert serving(site) == {"books": OLD, "finder": OTHER}


def test_a_call_site_may_go_back_to_the_primary_that_it_had(site):
    deploy(site, finder=part())
    force(site, "finder")

    assert deploy(site) == ["inherited"]


def test_new_words_and_a_new_name_do_not_get_a_primary_adopted(sqlite_store):
    site = Site(sqlite_store)
    site.deploy(policy_of({"finder": part()}))

    with REFUSED:
        site.deploy(policy_of({"renamed": part("the book", NEW)}))

    site.deploy(policy_of({"finder": part("the book", NEW)}))
    assert serving(site) == {"finder": OLD}
