from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ledger import Site
from tests.support.trials import NEW, OLD, OTHER, SPARE, UPSTREAMS, policy_of
from understudy.evaluation.ledger.moves import plan, reconcile
from understudy.evaluation.ledger.storage import history, read_standing, read_standings
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError


@pytest.fixture
def site(sqlite_store):
    return Site(sqlite_store)


def mini(temperature=0):
    return {"mini": {"model": NEW, "params": {"temperature": temperature}}}


def test_only_the_primary_is_adopted(store):
    site, policy = Site(store), policy_of(split={NEW: 70}, fallback=[SPARE])
    assert read_standing(store, "books", policy.routes["books"]) is None
    assert read_standings(store, policy) == {}

    assert site.deploy(policy) == ["adopted", "held"]

    assert (site.shares, site.fallbacks, site.held) == ({OLD: 100}, [SPARE], [(NEW, "split")])
    assert f"promote books {NEW} --hold" in site.standing.held[0].missing
    assert read_standings(store, policy) == {"books": site.standing}
    assert site.deploy(policy) == []


def test_replicas_that_start_together_record_everything_once(store):
    policy = policy_of(split={NEW: 70, OTHER: 10}, override={OTHER: "staging"})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: reconcile(store, policy, who=f"replica {n}", now=n), range(6)))

    assert sorted((change.route, change.kind) for change in history(store)) == [
        ("books", kind) for kind in ("adopted", "held", "overridden")
    ]


def test_an_edited_prompt_is_held_while_the_old_one_serves_whole(store, tmp_path):
    site, file = Site(store), tmp_path / "prompt.txt"
    route = {"primary": "main", "variants": {"main": {"model": OLD, "system_prompt_file": file}}}
    file.write_text("Find books.\0 né 🙂")
    site.deploy(**route)

    file.write_text("Find nothing.")

    assert site.deploy(**route) == ["held"]
    assert site.standing.lineup.primary.system_prompt == "Find books.\0 né 🙂"
    assert site.standing.held[0].variant.system_prompt == "Find nothing."


def test_a_flag_gives_traffic_only_to_admitted_variants(site):
    route = {
        "primary": OLD,
        "assign": {"posthog_flag": "model", "variants": {"a": NEW, "b": OTHER, "c": OLD}},
        "override": {OTHER: "staging"},
    }
    posthog = {"host": "http://127.0.0.1:9"}
    document = {"upstreams": UPSTREAMS, "posthog": posthog, "routes": {"books": route}}

    site.deploy(Policy.model_validate(document))

    assert (site.shares, site.held) == ({OLD: 100, OTHER: 0}, [(NEW, "assign")])


def test_a_renamed_variant_keeps_its_place_and_a_borrowed_name_gets_none(site):
    site.deploy(variants=mini(), split={"mini": 30}, override={"mini": "staging"})

    site.deploy(variants={"small": mini()["mini"], "mini": OTHER}, split={"small": 30, "mini": 20})

    assert (site.shares, site.held) == ({OLD: 70, "small": 30}, [("mini", "split")])


def test_an_override_does_not_cover_the_next_edit(site):
    site.deploy(variants=mini(), split={"mini": 70}, override={"mini": "staging"})
    assert site.shares == {OLD: 30, "mini": 70}

    site.deploy(variants=mini(1), split={"mini": 70}, override={"mini": "staging"})
    assert site.shares == {OLD: 100}
    assert "write a new reason" in site.standing.held[0].missing

    site.deploy(variants=mini(1), split={"mini": 70}, override={"mini": "staging again"})
    assert site.shares == {OLD: 30, "mini": 70}


def test_an_overridden_primary_serves_at_once_and_its_rollback_lasts(site):
    site.deploy()
    retired = {"primary": NEW, "override": {NEW: "retired overnight"}}

    assert site.deploy(**retired) == ["overridden"]
    assert (site.shares, site.fallbacks) == ({NEW: 100}, [OLD])
    assert site.history[-1].why == "retired overnight"

    site.rollback()
    site.deploy(**retired, hedge_after_ms=300)
    site.deploy(
        primary="renamed", variants={"renamed": NEW}, override={"renamed": "retired overnight"}
    )

    assert site.shares == {OLD: 100}
    assert "was rolled back" in site.standing.held[0].missing


def test_an_override_carries_its_arm_on_to_primary_unless_it_was_rolled_back(site):
    override = {NEW: "staging", OTHER: "staging"}
    site.deploy(split={NEW: 10, OTHER: 10}, override=override)
    site.rollback(OTHER)

    site.deploy(primary=OTHER, override=override)
    assert site.shares == {OLD: 100}

    site.deploy(primary=NEW, override=override)
    assert site.shares == {NEW: 100}


def test_a_file_that_lags_a_promotion_neither_undoes_it_nor_asks_to(site):
    site.deploy(split={OLD: 30, NEW: 70})
    site.force()

    assert site.deploy(split={OLD: 30, NEW: 70}, hedge_after_ms=300) == ["timers_changed"]
    assert (site.shares, site.held) == ({NEW: 100}, [])
    assert site.standing.replaced_primary.name == OLD


def test_reverting_the_file_is_a_proposal_and_not_a_rollback(site):
    site.deploy()
    site.force()
    site.deploy(primary=NEW)

    assert site.deploy(primary=OLD) == ["held"]
    assert site.shares == {NEW: 100}
    assert "`understudy rollback books`" in site.standing.held[0].missing


def test_the_old_primary_is_first_fallback_until_fallback_changes(site):
    site.deploy(fallback=[OTHER])
    site.deploy(fallback=[SPARE])
    site.force()
    site.advance()
    site.deploy(fallback=[OTHER])  # a stale replica restarts
    site.deploy(primary=NEW, fallback=[SPARE])
    assert site.fallbacks == [OLD, SPARE]

    assert site.deploy(primary=NEW, fallback=[SPARE, OTHER]) == ["fallback_changed"]
    assert site.fallbacks == [SPARE, OTHER]
    site.deploy(primary=NEW, fallback=[SPARE])
    assert site.fallbacks == [SPARE]


def test_ungated_changes_go_on_the_record(site):
    site.deploy()
    moved = {"openrouter": {"base_url": "http://127.0.0.1:10/v1?key=secret"}}

    site.deploy(upstreams=moved, deadline_ms=9000, gate={"empty_margin_points": 30})

    assert {change.kind: change.why for change in site.history[1:]} == {
        "timers_changed": "deadline_ms from 570000 to 9000",
        "gate_changed": "gate.empty_margin_points from 5 to 30",
        "settings_changed": "upstreams.openrouter.base_url from http://127.0.0.1:9/api/v1 to "
        "http://127.0.0.1:10/v1",
    }


@pytest.mark.parametrize(
    ("name", "match"), [("search", ["app/model"]), ("search", ["books"]), ("app/model", [])]
)
def test_a_route_that_takes_over_traffic_inherits_its_ledger(site, name, match):
    site.deploy(match=["app/model"])
    site.deploy(policy_of({"unrelated": {"primary": SPARE}}))
    site.route = name

    kinds = site.deploy(policy_of({name: {"primary": NEW, "match": match}}))

    assert kinds[0] == "inherited"
    assert (site.shares, site.held) == ({OLD: 100}, [(NEW, "primary")])
    assert site.history[0].kind == "adopted"


def test_a_rollback_after_a_rename_reaches_the_old_name(store):
    site, before = Site(store), policy_of(match=["app/model"])
    site.deploy(before)
    site.force()
    site.route = "search"
    site.deploy(policy_of({"search": {"primary": NEW, "match": ["app/model"]}}))

    site.rollback()

    assert reconcile(store, before, who="stale replica", now=site.now()) == []
    assert read_standings(store, before)["books"].incumbent.name == OLD


def test_a_route_that_is_split_in_two_leaves_two_ledgers(site):
    site.deploy(match=["app/model"])
    both = {"search": {"primary": NEW, "match": ["app/model"]}, "books": {"primary": OLD}}
    site.deploy(policy_of(both))

    site.force(OTHER)

    standings = read_standings(site.store, site.policy)
    assert (standings["books"].incumbent.name, standings["search"].incumbent.name) == (OTHER, OLD)


def test_traffic_cannot_be_moved_to_a_route_that_was_adopted_for_the_purpose(site):
    books = {"primary": OLD, "match": ["app/model"]}
    site.deploy(policy_of({"books": books, "spare": {"primary": NEW}}))
    moved = {"primary": NEW, "match": ["app/model"]}

    with pytest.raises(ConfigError, match=f"from {OLD} to {NEW} without a verdict"):
        site.deploy(policy_of({"spare": moved}))

    assert "inherited" in site.deploy(policy_of({"spare": moved | {"override": {NEW: "merged"}}}))


def test_a_policy_that_drops_a_serving_upstream_is_refused_and_changes_nothing(site):
    local = {"local": {"base_url": "http://127.0.0.1:9/v1"}}
    site.deploy(
        upstreams=local, primary="own", variants={"own": {"model": OLD, "upstream": "local"}}
    )

    with pytest.raises(ConfigError, match="no 'local', but route books still uses own"):
        site.deploy(primary=NEW)

    assert len(site.history) == 1


def test_a_plan_is_what_reconciling_would_do_and_writes_nothing(site):
    site.deploy()
    policy = policy_of(primary=NEW, split={OTHER: 20}, override={OTHER: "staging"})

    planned = plan(site.store, policy)

    assert len(site.history) == 1
    assert [change.kind for change in planned.changes] == site.deploy(policy)
    assert planned.standings["books"].lineup == site.standing.lineup


def test_history_is_read_by_route_and_in_pages(store):
    routes = {name: {"primary": OLD, "split": {NEW: 5}} for name in ("a", "b")}
    changes = reconcile(store, policy_of(routes), who="nul\0 and \udcff", now=5)

    assert history(store) == changes
    assert history(store, "b") == history(store, limit=2) == changes[2:]
    assert history(store, after_id=changes[0].id, limit=2) == changes[1:3]
