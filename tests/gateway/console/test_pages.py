"""What the pages say, and what their forms do to the ledger."""

import json
import time
from collections import Counter
from itertools import product
from unittest.mock import patch

import anyio
import pytest
from msgspec.structs import replace

from tests.support import traffic
from tests.support.gateway import KEYS, write_policy
from tests.support.simulator import simulate
from tests.support.suites import FIXTURES
from tests.support.trials import NEW, OLD, OTHER, SHADOW, add_trial, asking, mixed, side
from understudy.evaluation.gate.report import Check
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.storage import history, read_standing
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.retention import expire, purge, run_expiry
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import samples, suite_runs
from understudy.evaluation.suites.saved_runs import load_conversations, load_report
from understudy.gateway.console.handlers import PAGES
from understudy.policies.answers import Answer, Outcome
from understudy.policies.routing import Variant

BOOKS = {"route": "books"}
CANDIDATE = BOOKS | {"candidate": NEW}
FIELDS = "route candidate period limit id suite trial sample check outcome site provider page skip"
HOSTILE = '<script>alert("x")</script> \u202e'


def failing_trial(site, text="a question"):
    sides = mixed(200, 2, side(Outcome.EMPTY))
    add_trial(site.store, site.policy, sides, at=time.time(), text=text)


def shares(site):
    standing = read_standing(site.store, "books", site.policy.routes["books"])
    return {arm.variant.name: arm.percent for arm in standing.lineup.shares()}


def test_an_empty_page_says_what_to_do(site):
    assert 'Send one through the gateway with "model": "books"' in site.text("/")
    assert "No charts yet" in site.text("/route", **BOOKS)
    assert "needs an evaluator" in site.text("/candidate", **CANDIDATE)
    assert "Nothing to roll back" in site.text("/rollback", **BOOKS)
    assert "understudy eval" in site.text("/runs")
    site.policy = site.policy.model_copy(update={"routes": {}})
    assert "Add your first route" in site.text("/")


def test_a_pass_is_promoted_and_rolled_back_once_each(either_site):
    site = either_site
    add_trial(site.store, site.policy, at=time.time())
    assert f"Yes, to {NEW}" in site.text("/")

    form = site.form("/promote", **CANDIDATE) | {"reason": "cheaper\0"}
    done = site.http.post("/promote", data=form, follow_redirects=True)
    assert "On the record" in done.text and "Switching now, at 10%" in done.text
    site.http.post("/promote", data=form)
    assert shares(site) == {OLD: 90, NEW: 10}
    assert "Rolling out, at 10%" in site.text("/candidate", **CANDIDATE)

    form = site.form("/rollback", **BOOKS)
    assert [site.http.post("/rollback", data=form).status_code for _ in range(2)] == [303, 303]
    assert shares(site) == {OLD: 100}
    assert site.kinds == ["adopted", "promoted", "rolled_back"]
    assert history(site.store)[-1].who.startswith("console from ")
    assert "Gate: pass, on 200 pairs." in site.text("/history", **BOOKS)


def test_a_fail_is_refused_until_it_is_waived_with_a_reason(site):
    failing_trial(site)
    assert f"No: {NEW} failed its trial" in site.text("/route", **BOOKS)
    form = site.form("/promote", **CANDIDATE)

    refused = site.http.post("/promote", data=form | {"reason": "keep <this>"})
    assert refused.status_code == 409 and 'value="keep &lt;this&gt;"' in refused.text
    assert site.http.post("/promote", data=form | {"accept": "empty"}).status_code == 409
    assert site.http.post("/promote", data=form).status_code == 409
    assert site.kinds == ["adopted", "refused"]

    site.http.post("/promote", data=form | {"accept": "empty", "reason": "it abstains rightly"})
    assert shares(site) == {OLD: 90, NEW: 10}


def test_a_refused_form_keeps_every_ticked_box(site):
    form = site.form("/promote", **CANDIDATE) | {"accept": ["empty", "failure"]}
    refused = site.http.post("/promote", data=form)
    assert refused.status_code == 409
    assert all(f'value="{check}" checked' in refused.text for check in form["accept"])


def test_a_held_arm_is_admitted_to_its_own_share(site):
    site.deploy(split={NEW: 30}, shadow=SHADOW)
    add_trial(site.store, site.policy, at=time.time())
    assert "Held back from split" in site.text("/")
    site.http.post("/promote", data=site.form("/promote", **CANDIDATE))
    assert shares(site) == {OLD: 70, NEW: 30}


def test_a_confirmation_does_not_cover_a_variant_edited_since(site):
    site.deploy(variants={"mini": {"model": NEW}})
    form = site.form("/promote", route="books", candidate="mini")
    site.deploy(variants={"mini": {"model": OTHER}})
    reply = site.http.post("/promote", data=form | {"force": "yes", "reason": "at once"})
    assert reply.status_code == 409 and shares(site) == {OLD: 100}


def test_a_rollback_must_name_its_variant(site):
    site.deploy(split={NEW: 30, OTHER: 10}, override={NEW: "tried", OTHER: "tried"})
    form = site.form("/rollback", **BOOKS)
    assert site.http.post("/rollback", data=form | {"fingerprint": ""}).status_code == 409
    other = site.policy.routes["books"].variant(OTHER).fingerprint
    site.http.post("/rollback", data=form | {"fingerprint": other})
    assert shares(site) == {OLD: 70, NEW: 30}


def test_pairs_stay_text_and_export_as_cases_until_purged(either_site):
    site = either_site
    failing_trial(site, HOSTILE)
    page = site.http.get("/candidate", params=CANDIDATE).text
    assert "<script>alert" not in page and "\u202e" not in page
    assert "(5 of 100)" in page

    export = site.http.get("/cases", params=CANDIDATE)
    assert export.headers["content-disposition"].startswith("attachment")
    cases = [json.loads(line) for line in export.text.splitlines()]
    assert [case["input"] for case in cases] == [HOSTILE] * 100
    assert f"Sample {cases[0]['id'][1:]}<" in page
    assert cases[0]["replays"][0]["candidate"]["outcome"] == "empty"

    purge(site.store, route="books", user=None, before=None)
    assert "No longer kept" in site.text("/candidate", **CANDIDATE)
    assert "still has its text" in site.text("/cases", 404, **CANDIDATE)


def test_a_check_of_any_kind_is_drawn(site, monkeypatch):
    def with_another_check(*arguments, **keywords):
        report = assess(*arguments, **keywords)
        check = Check(name="suite:books", verdict=Verdict.FAIL, about="its latest run")
        judged = [replace(it, reasoning={"judge:taste": "It is curt."}) for it in report.offenders]
        return replace(report, checks=[*report.checks, check], offenders=judged)

    monkeypatch.setattr("understudy.evaluation.gate.verdict.assess", with_another_check)
    site.deploy(shadow=SHADOW, gate={"max_cost_ratio": 2, "max_empty_percent": 10})
    failing_trial(site)
    text = site.text("/candidate", **CANDIDATE)
    assert "suite:books Fail its latest run" in text and "(judge:taste) It is curt." in text
    assert "Estimate 1.00 x" in text and "New 100 of 200 (50.0%)" in text


def test_saved_runs(site, understudy, tmp_path):
    (tmp_path / "understudy.yaml").write_text("routes: {}")
    books = FIXTURES / "books"
    ran = understudy(
        *("eval", books / "suite.yaml", "--json", "--policy", "understudy.yaml"),
        *("--replay", books / "recordings" / "regressed.jsonl"),
    )
    assert "Fail books replay thrift/quiet passed 14 of 16" in site.text("/runs")
    text = site.text("/run", id=json.loads(ran.out)["run_id"])
    assert "FAIL against the baseline of acme/steady: thrift/quiet on empty." in text
    assert text.index("Models") < text.index("Scores") < text.index("Misses of thrift/quiet")


def test_long_history_comes_in_parts(site):
    for number in range(52):
        site.deploy(deadline_ms=10_000 + number)
    assert "Adopted" not in (first := site.text("/history")) and "Show older" in first
    assert "Adopted" in (whole := site.text("/history", limit=250)) and "Show older" not in whole


def test_a_bad_address_is_explained(either_site):
    trial = add_trial(either_site.store, either_site.policy, [side()], at=1, text="Hi")
    for junk, path in product(["", "\0", "../..", "9" * 4400, "٣", "a/" + HOSTILE], PAGES):
        fields = dict.fromkeys(FIELDS.split(), junk)
        for known in ({"route": "books", "trial": trial.id}, {}):
            reply = either_site.http.get(path, params=fields | known)
            assert reply.status_code in (200, 404, 409), path
            assert "<script>alert" not in reply.text


def test_a_store_that_cannot_be_read_is_explained(site, tmp_path):
    site.store = Store(f"sqlite:///{tmp_path}/never-prepared.db")
    replica = site.replica()
    replica.cookies = site.http.cookies
    reply = replica.get("/")
    assert reply.status_code == 503 and "Serving goes on" in reply.text
    assert "data-live" in reply.text and "data-live" not in replica.get("/nothing").text
    site.store.close()


def test_a_provider_is_avoided_and_restored_from_its_routes_page(site):
    name, old = "<b>Flaky</b>", Variant(OLD, OLD)
    site.providers = {OLD: {name: ("flaky",), "Steady": ("steady",)}}
    served = traffic.attempt(old, "empty", provider=name)
    record_requests(site.store, [traffic.request(old, served, at=time.time())])
    assert f"Avoid {name}…" in site.text("/route", **BOOKS)

    form = site.form("/avoid", **BOOKS) | {"provider": name, "duration": "2h"}
    assert site.http.post("/avoid", data=form).status_code == 303
    assert f"Avoided: provider {name} of {OLD}" in site.text("/route", **BOOKS)
    assert site.http.post("/avoid", data=form | {"provider": "steady"}).status_code == 409

    assert site.http.post("/restore", data=form).status_code == 409
    form = site.form("/route", **BOOKS)
    assert [site.http.post("/restore", data=form).status_code for _ in range(2)] == [303, 303]
    assert "Avoided:" not in site.text("/route", **BOOKS)
    assert site.kinds[-2:] == ["provider_avoided", "provider_restored"]


def test_saved_conversations_keep_to_their_budget(site, understudy, tmp_path, monkeypatch):
    (tmp_path / "understudy.yaml").write_text("routes: {}")
    books = FIXTURES / "books"

    def run():
        recording = books / "recordings" / "regressed.jsonl"
        flags = "--json", "--policy", "understudy.yaml", "--replay", recording
        return json.loads(understudy("eval", books / "suite.yaml", *flags).out)

    def kept(report):
        results = report["models"][0]["results"]
        found = (
            it for it in results if load_conversations(site.store, report["run_id"], it["case"])
        )
        return Counter(it["status"] for it in found)

    first = run()
    assert kept(first) == {"passed": 14, "missed": 2}
    for budget in ("_BYTES_PER_RUN", "_BYTES_IN_ALL"):
        monkeypatch.setattr(f"understudy.evaluation.suites.saved_runs.{budget}", 2000)
    second = kept(run())
    assert (kept(first), second["missed"]) == ({}, 2) and second["passed"] < 14
    case = first["models"][0]["results"][0]["case"]
    assert "is not kept" in site.text("/case", id=first["run_id"], case=case)


@pytest.mark.parametrize("is_from_the_release", [False, True])
def test_a_purge_and_expiry_reach_saved_runs_made_from_samples(
    either_site, store_url, understudy, tmp_path, is_from_the_release
):
    site, store = either_site, either_site.store
    texts = [(asking(it), Answer("a"), Answer("a")) for it in ("Kim's secret", "Lee's secret")]
    add_trial(store, site.policy, [side()] * 2, at=time.time(), texts=texts)
    kim, lee = "a" * 32, "b" * 32
    hashes = {it: store.keyed_hash(it) for it in (kim, lee)}
    with store.write() as db:
        for row, name in zip(
            db.execute(samples.select().order_by("id")).all(), (kim, lee), strict=True
        ):
            whose = {"request_id": name, "user_hash": hashes[name]}
            db.execute(samples.update().filter_by(id=row.id).values(whose))
    suite = {"cases": "cases.jsonl", "scorers": {"right": {"type": "equals", "expected": "input"}}}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    with simulate({NEW: {"text": "No secret"}}) as upstream, patch.dict("os.environ", KEYS):
        write_policy(tmp_path, upstream, {"books": {"primary": OLD}}, store=store_url)
        cases = understudy("samples", "export", "books", "--as-cases").out
        (tmp_path / "cases.jsonl").write_text(cases + '{"id": "own", "input": "My own secret"}')
        flags = "--model", NEW, "--max-cost", 5, "--json"
        run = json.loads(understudy("eval", "suite.yaml", *flags).out)["run_id"]
    if is_from_the_release:
        with store.write() as db:
            db.execute(suite_runs.update().values(sample_cases=None))

    def readable():
        return [it for it in (kim, lee, "own") if "secret" in site.text("/case", id=run, case=it)]

    assert readable() == [kim, lee, "own"]
    purge(store, user=kim)
    assert readable() == [lee, "own"] and "Kim" not in repr(load_report(store, run))
    expire(store, site.policy, 2**34)
    assert readable() == [lee, "own"]
    with store.write() as db:
        db.execute(suite_runs.update().values(started_at=time.time() - 15 * 86_400))

    async def expire_for_a_while():
        with anyio.fail_after(30):
            async with anyio.create_task_group() as group:
                group.start_soon(run_expiry, store, lambda: site.policy)
                while load_conversations(store, run, lee):
                    await anyio.sleep(0.02)
                group.cancel_scope.cancel()

    anyio.run(expire_for_a_while)
    assert readable() == ["own"] and "passed 0 of 3" in site.text("/runs")
