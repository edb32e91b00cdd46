"""What a person sees and does, in Chromium. The tests share one console and one signed-in tab."""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.support.browser import chromium, tab
from tests.support.console import GATEWAY, Stage, tls_proxy
from tests.support.gateway import ADMIN_TOKEN, READ_TOKEN, write_policy
from tests.support.programs import require
from tests.support.simulator import simulate
from tests.support.traffic import OLD as SERVING
from tests.support.traffic import attempt, request
from tests.support.trials import (
    NEW,
    OLD,
    OTHER,
    SHADOW,
    SPARE,
    add_trial,
    asking,
    judge_pairs,
    mixed,
    side,
)
from tests.support.watching import Scene
from understudy.evaluation.gate.promotion import promote
from understudy.evaluation.ledger.moves import advance_rollout, rollback
from understudy.evaluation.ledger.storage import history, read_standing
from understudy.evaluation.records import RequestKind
from understudy.evaluation.retention import purge
from understudy.evaluation.store import tables
from understudy.evaluation.trials.trial import end_trial, load_pairs
from understudy.evaluation.trials.votes import cast_vote, load_votes, pairs_to_vote_on
from understudy.policies.answers import Answer, Outcome, ToolCall
from understudy.policies.ledger.commands import Terms
from understudy.policies.routing import Variant

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 667}
CANDIDATE = f"/candidate?route=books&candidate={NEW}"
PROMOTE = f"/promote?route=books&candidate={NEW}"
FORCE = Terms(force=True, reason="an outage")
HEBREW = "\u202bשלום\u202c"
TOOL = {"name": "refund", "parameters": {"properties": {"amount": {"type": "number"}}}}
TRACK = {"id": "c", "function": {"name": "track", "arguments": '{"order": 7}'}}
REFUND = {
    "tools": [{"type": "function", "function": TOOL}],
    "messages": [
        {"role": "system", "content": "You help with orders. " * 200 + "The last rule."},
        {"role": "user", "content": f"Where is it?\r\n{HEBREW} <img src=x>"},
        {"role": "assistant", "content": None, "tool_calls": [TRACK]},
        {"role": "tool", "tool_call_id": "c", "content": "Lost in Leeds"},
        {"role": "user", "content": "Refund it"},
    ],
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared(browser, tmp_path_factory):
    stage = Stage(f"sqlite:///{tmp_path_factory.mktemp('console')}/understudy.db")
    with stage.served() as stage.url, tab(browser, base_url=stage.url) as page:
        page.clock.install()
        yield stage, page
    stage.store.close()


@pytest.fixture
def stage(shared):
    stage, _ = shared
    stage.clear()
    stage.deploy(shadow=SHADOW)
    return stage


@pytest.fixture
def page(shared, stage):
    _, page = shared
    if page.viewport_size != DESKTOP:
        page.set_viewport_size(DESKTOP)
    page.request.post("/sign-in", form={"token": ADMIN_TOKEN}, max_redirects=0)
    return page


def read(page, path=None):
    """The page's text. None has a flag, a backtick, a fingerprint or a word of our own."""
    if path:
        page.goto(path)
    text = " ".join(page.locator("main").inner_text().split())
    private = r"`|\s--[a-z]|\b[0-9a-f]{16}\b|\b(arm|watch|canary|incumbent)\b|outside the margin"
    assert not re.findall(f".{{0,40}}(?:{private}).{{0,20}}", text), text
    return text


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    fits = page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.set_viewport_size(DESKTOP)
    return fits


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def click_twice(page, name):
    """The first click has been sent, and its answer is abandoned for the second's."""
    send = "it => fetch(it.action, {method: 'post', body: new URLSearchParams(new FormData(it))})"
    page.locator("main form").evaluate(send)
    follow(page, name, "button")


def choose(page, label, value):
    with page.expect_navigation():
        page.get_by_label(label).select_option(value)
    return page.locator(".filters [role=status]").inner_text()


def decide(stage, name, terms):
    promote(stage.store, stage.policy, "books", name, terms, who="kim", now=time.time())


def standing(stage):
    return read_standing(stage.store, "books", stage.policy.routes["books"])


def calling(name, **arguments):
    return Answer(tool_calls=(ToolCall("c", name, json.dumps(arguments)),))


def traffic(stage, route="books", ago_s=600, **settings):
    """A route whose requests begin `ago_s` before now. `watched` brings it up to the present."""
    if route == "books":
        stage.clear()
    scene = Scene(stage.store, now=time.time() - ago_s, name=route, **settings)
    routes = stage.policy.routes | scene.policy.routes
    stage.policy = stage.policy.model_copy(update={"routes": routes})
    return scene


def watched(scene):
    scene.tick(after_s=time.time() - scene.now)


def health(page, path="/"):
    read(page, path)
    card = page.locator("#health")
    return card.get_attribute("class").split()[-1], " ".join(card.locator("p").all_inner_texts())


def is_on_the_first_screen(locator, size):
    locator.page.set_viewport_size(size)
    box = locator.bounding_box()
    return box["y"] + box["height"] <= size["height"]


@pytest.mark.parametrize(
    ("own", "fields", "said"),
    [
        ({"outcome": "cancelled", "ms": 10_000}, {"gave_up": True}, "the caller gave up waiting"),
        ({"outcome": "error", "cause": "account", "status": 402}, {}, "402: no credit"),
    ],
)
def test_callers_who_get_nothing_make_it_red_with_the_cause(page, stage, own, fields, said):
    scene = traffic(stage, ago_s=30)
    records = [request(SERVING, attempt(SERVING, **own)) for _ in range(18)]
    scene.report([replace(record, **fields) for record in records])
    watched(scene)
    tone, text = health(page)
    assert tone == "bad" and re.search(rf"Since \S+ UTC, 18 of 18 requests failed \({said}\)", text)


def test_a_route_that_has_always_been_often_empty_is_not_called_healthy(page, stage):
    scene, outcomes = traffic(stage, ago_s=60), ["empty", "ok", "empty", "ok", "ok"] * 20
    scene.report([request(SERVING, attempt(SERVING, it)) for it in outcomes], per_s=1000)
    watched(scene)
    tone, text = health(page)
    assert tone == "warn" and "0 of 100 requests failed, and 40 came back empty (40.0%)" in text


def test_a_hang_and_a_small_call_site_that_always_fails_are_not_healthy(page, stage):
    scene = traffic(stage, ago_s=60)
    scene.send(25, per_s=1000)
    watched(scene)
    for overdue, tone in ((0, "good"), (1, "warn"), (3, "bad")):
        stage.gateway = replace(GATEWAY, overdue={"books": overdue})
        assert health(page)[0] == tone
    assert "3 open requests that should long since have been answered" in read(page)

    stage.gateway, outcomes = GATEWAY, ["ok" if n % 30 else "error" for n in range(1, 200)]
    records = [request(SERVING, attempt(SERVING, it)) for it in outcomes]
    for record in records:
        record.kind = RequestKind("large" if record.outcome == "ok" else "small")
    scene.now -= 5
    scene.report(records, per_s=1000)
    watched(scene)
    tone, text = health(page)
    assert tone == "warn" and "6 of 6 requests failed at call site small" in text


def test_the_heading_names_the_new_model_as_soon_as_it_is_the_primary(page, stage):
    scene = traffic(stage, ago_s=120)
    scene.send(30)
    decide(stage, NEW, FORCE)
    page.goto("/route?route=books")
    expect(page.locator("h1")).to_have_text(f"books {NEW}")


def test_the_worst_route_leads_and_each_shows_who_answers_on_the_first_screen(page, stage):
    variants = {"current": {"model": SERVING.model}}
    books = traffic(stage, ago_s=60, primary="current", variants=variants, fallback=[SPARE])
    books.behave(Variant("current", SERVING.model), error=1)
    scenes = [books, *(traffic(stage, name, ago_s=60) for name in ("help", "tags", "search"))]
    scenes[-1].behave(SERVING, error=1)
    for scene in scenes:
        scene.send(60)
        watched(scene)

    tone, text = health(page)
    assert (tone, text[:37]) == ("bad", "Users are not getting answers search:")
    assert "2 of 4 routes are in trouble" in text
    rows = page.locator("#roster li")
    expect(rows).to_contain_text([f"search {SERVING.name}", f"books {SPARE} (fallback)"])
    assert is_on_the_first_screen(rows.last, DESKTOP) and is_on_the_first_screen(rows.last, PHONE)

    text = read(page, "/route?route=books")
    assert f"current ({SERVING.model}) primary 100% 0% {SPARE} fallback, untested - 100%" in text
    assert is_on_the_first_screen(page.locator("h1 span"), PHONE) and fits_a_phone(page)


def test_an_edited_variant_is_told_from_its_earlier_self(page, stage):
    stage.clear()
    stage.deploy(primary="current", variants={"current": {"model": OLD}})
    edited = {"current": {"model": OLD, "params": {"temperature": 0}}}
    stage.deploy(primary="current", variants=edited, override={"current": "it rambled"})
    both = f"current ({OLD}) with a different temperature has replaced current ({OLD})."
    assert both in read(page, "/route?route=books")


def test_an_alert_has_current_figures_and_an_outage_that_ends_leaves_a_trace(page, stage):
    scene = traffic(stage, ago_s=1500)
    scene.behave(SERVING, error=1)
    scene.send(15)
    scene.settle()
    scene.now += 120
    scene.send(25, per_s=1000)
    watched(scene)
    tone, text = health(page, "/route?route=books")
    assert tone == "warn" and re.match(
        r"In trouble at \S+ UTC.* None has come for 2\d minutes", text
    )
    expect(page.locator("#notices")).to_contain_text(
        re.compile("25 of 25 requests failed.*ago: ", re.S)
    )

    scene.now = time.time() - 30
    scene.behave(SERVING)
    scene.send(6, per_s=1000)
    assert health(page)[1].startswith("Answering again")
    scene.send(300, per_s=1000)
    watched(scene)
    assert health(page, "/route?route=books")[0] == "good"
    expect(page.locator("#past-alerts")).to_contain_text("Requests failing")


def test_the_gateways_own_troubles_are_said_and_a_page_that_is_not_fresh_is_not_green(page, stage):
    stage.gateway = replace(GATEWAY, passed_through=12)
    assert re.search(f"match no route.*passed 12 requests.*{GATEWAY.base_url}", health(page)[1])
    scene = traffic(stage, ago_s=30)
    scene.send(30)
    watched(scene)
    for state, said in [
        ({"is_draining": True}, "shutting down"),
        ({"is_store_failing": True}, "takes no writes"),
        (
            {"policy_refusal": "`primry` is unknown."},
            "refused The earlier policy still serves. primry",
        ),
        (
            {"turned_away": {"bad_key": 30}, "taken": 10},
            "30 of 40 requests to this gateway had a wrong",
        ),
    ]:
        stage.gateway = replace(GATEWAY, **state)
        assert said in health(page)[1] and page.locator("main .good").count() == 0

    stage.gateway = GATEWAY
    assert health(page)[0] == "good"
    seal = page.locator("#health .seal")
    green = seal.evaluate("seal => getComputedStyle(seal).backgroundColor")
    page.route("**/", lambda call: call.abort(), times=1)
    page.clock.fast_forward(3000)
    expect(page.locator("#health .headline")).to_contain_text("Unknown since")
    expect(seal).not_to_have_css("background-color", green)
    page.clock.fast_forward(20_000)
    expect(seal).to_have_css("background-color", green)


def test_recent_requests_are_filtered_and_lead_to_their_samples(page, stage):
    scene = traffic(stage, ago_s=60, fallback=[SPARE])
    spare = Variant(SPARE, SPARE)
    sound = [request(SERVING, attempt(SERVING, provider="Sound")) for _ in range(60)]
    blank = attempt(SERVING, "empty", provider="Blank"), attempt(spare, role="fallback")
    rescued = replace(request(SERVING, *blank), kind=RequestKind(site="5e1f"))
    trial = add_trial(stage.store, stage.policy, [side()], at=time.time(), text="Any Dune?")
    rescued.id = f"r{load_pairs(stage.store, trial)[0].sample_id}"
    scene.report([rescued, *sound])
    watched(scene)

    assert "60 requests" in read(page, "/requests?route=books&provider=Sound&page=2")
    assert choose(page, "Outcome", "empty") == "0 requests"
    assert choose(page, "Provider", "Blank") == choose(page, "Call site", "5e1f") == "1 request"
    assert f"In place of {SERVING.name} at Blank: empty." in read(page) and fits_a_phone(page)
    follow(page, "Read its sample")
    assert "Any Dune?" in read(page) and NEW in read(page) and fits_a_phone(page)

    read(page, "/route?route=books")
    follow(page, "Avoid Blank")
    click_twice(page, "Avoid it")
    assert "is kept off its provider Blank until" in read(page)
    assert len(history(stage.store, kinds=["provider_avoided"])) == 1
    click_twice(page, "Use Blank again")
    assert "On the record. lab/old may use its provider Blank again." in read(page)


def test_a_quiet_chart_has_no_intervals(page, stage):
    scene = traffic(stage)
    scene.send(5, per_s=0.01)
    page.goto("/route?route=books")
    [line] = json.loads(page.locator("#plot-empty").get_attribute("data-chart"))["lines"]
    assert {tuple(point[2:]) for point in line["points"] if point} == {(None, None)}


def add_refunds(stage):
    """A wrong argument, a wrong tool, and then 28 sound pairs of another call site."""
    right = calling("refund", order=7, amount=25)
    texts = [(REFUND, right, calling("refund", order=7, amount="all"))]
    texts += [(REFUND, right, calling("cancel", order=7))]
    texts += [(asking(f"Question {n}"), Answer("Old"), Answer("New")) for n in range(28)]
    sides = [side(tool_calls_valid=False), side(agrees_on_tool=False), *[side()] * 28]
    incumbent = [side(agrees_on_tool=True)] * 30
    now, store, policy = time.time(), stage.store, stage.policy
    trial = add_trial(store, policy, sides, incumbent, at=now, texts=texts, same=False)
    judge_pairs(store, policy, trial, [1, 1] + [0] * 28, at=now, reasoning="It refunds nothing.")
    return trial


def test_a_pair_is_shown_whole_with_what_is_wrong_in_it(page, stage):
    add_refunds(stage)
    read(page, CANDIDATE)
    cards = page.locator(".pair")
    expect(cards.locator(".badge.bad")).to_have_text(["wrong", "wrong"])
    expect(cards.filter(has_text="cancel")).to_contain_text("It chose another tool")
    with page.expect_navigation():
        cards.filter(has_text='"all"').get_by_role("link", name="Read all of it").click()

    text = read(page)
    assert f"Where is it? {HEBREW} <img src=x>" in text and "The last rule" not in text
    assert 'Calls track { "order": 7 } Result of track Lost in Leeds User Refund it' in text
    assert 'refund: at amount, "all" is not of type "number"' in text
    assert "The judge finds it the worse" in text and "It refunds nothing." in text
    expect(page.locator(".side mark")).to_have_text(['"amount": 25', '"amount": "all"'])
    page.get_by_text("Show all").click()
    assert "The last rule." in read(page) and fits_a_phone(page)
    old, new = (it.bounding_box() for it in page.locator("article.side").all())
    assert old["y"] == new["y"] and old["x"] < new["x"]


def test_every_pair_can_be_browsed_by_check_outcome_and_call_site(page, stage):
    trial = add_refunds(stage)
    read(page, f"/pairs?trial={trial.id}")
    follow(page, "Next")
    assert page.locator(".pair").count() == 10 and fits_a_phone(page)
    assert choose(page, "Counts against it on", "tools") == "1 pair"
    assert choose(page, "Call site", "other") == "0 pairs"
    assert choose(page, "Counts against it on", "none") == "28 pairs"
    assert choose(page, "New model's outcome", "empty") == "0 pairs"


def test_pairs_that_only_a_call_site_counts_are_explained_and_can_be_read(page, stage):
    trial = add_refunds(stage)
    with stage.store.write() as db:
        db.execute(tables.pairs.update().filter_by(position=0).values(is_for_site=True))
    assert "The rows add up to more than the 29 pairs" in read(page, CANDIDATE)
    assert "Not listed here: 1 pair scored out of turn" in read(page, f"/pairs?trial={trial.id}")
    follow(page, "See those")
    follow(page, "Read all of it")
    assert "counts only in the check by call site" in read(page) and '"all"' in read(page)


def test_a_voter_sees_the_tools_and_scrolls_without_voting(page, stage):
    texts = [(REFUND, calling("refund", amount=1), calling("refund", amount=2))]
    trial = add_trial(stage.store, stage.policy, [side()], at=time.time(), texts=texts, same=False)
    page.goto(f"/vote?trial={trial.id}")
    page.keyboard.press("ArrowRight")
    page.get_by_text("The tools on offer").click()
    assert '"type": "number"' in read(page) and not load_votes(stage.store, trial)


def test_an_evals_eleventh_miss_and_long_answer_and_its_winner(page, stage, understudy, tmp_path):
    long = "word " * 1000 + "the very end"
    cases = [{"id": f"c{n}", "input": f"Question {n}", "expected": "yes"} for n in range(12)]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    suite = {
        "cases": "cases.json",
        "scorers": {"right": {"type": "equals", "expected": "expected"}},
    }
    (tmp_path / "suite.yaml").write_text(
        json.dumps(suite | {"thresholds": {"min_pass_percent": 50}})
    )
    with simulate({OLD: {"text": "yes"}, NEW: {"text": long}}) as upstream:
        write_policy(tmp_path, upstream, {}, store=stage.store_url)
        # Playwright has this thread's event loop.
        with patch.dict("os.environ", OPENROUTER_API_KEY="simulated"), ThreadPoolExecutor() as pool:
            models = "--model", OLD, "--model", NEW
            ran = pool.submit(understudy, "eval", "suite.yaml", *models, "--max-cost", 5).result()
    assert ran.code == 1, ran.err

    assert "Has a winner" in read(page, "/runs")
    page.locator("#runs a").click()
    expect(page.locator(".answer.good .headline")).to_have_text(f"{OLD} is the best")
    assert "c11" not in read(page).partition("Misses of")[2] and fits_a_phone(page)
    follow(page, "See all")
    assert choose(page, "Missed on", "right") == "12 results"
    follow(page, "c11")
    assert "Question 11" in read(page) and fits_a_phone(page)
    assert long in page.get_by_label(NEW).inner_text()


def test_blind_votes_by_keyboard_take_a_wrong_judges_pass_away(page, stage):
    texts = [(asking(f"Question {n}"), Answer("Right"), Answer("Wrong")) for n in range(200)]
    trial = add_trial(stage.store, stage.policy, at=time.time(), texts=texts, same=False)
    judge_pairs(stage.store, stage.policy, trial, [0] * 200, at=time.time())
    assert "Yes, it passed" in read(page, CANDIDATE)
    follow(page, "Vote on pairs")

    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    first = read(page)
    assert not re.search(f"{OLD}|{NEW}|urrent|New model", first) and fits_a_phone(page)
    assert is_on_the_first_screen(page.get_by_label("Answer 2"), DESKTOP)
    press("t")
    assert list(load_votes(stage.store, trial).values()) == [0]
    press("u")
    assert read(page) == first
    press("s")
    assert read(page) != first
    for _ in range(2):
        press("1" if "Right" in page.get_by_label("Answer 1").inner_text() else "2")
    assert list(load_votes(stage.store, trial).values()) == [1, 1]
    for sample_id in pairs_to_vote_on(stage.store, trial, time.time())[:5]:
        cast_vote(stage.store, trial, sample_id, 1, time.time())

    follow(page, "Done")
    text = read(page)
    assert "Not yet" in text and "agrees with 0 of 7 (0.0%) of your votes. Proven wrong" in text
    with page.expect_download() as download:
        page.get_by_role("link", name="Export votes").click()
    example = json.loads(download.value.path().read_text().splitlines()[0])
    assert (example["answer"], example["label"]) == ("Wrong", "loss")


def test_history_says_from_which_model_to_which_and_what_differs(page, stage):
    variants = {"current": {"model": OLD}, "mini": {"model": NEW}}
    stage.clear()
    stage.deploy(primary="current", variants=variants)
    variants["current"] = {"model": OLD, "params": {"temperature": 0}}
    stage.deploy(primary="current", variants=variants, override={"current": "it rambled"})
    stage.deploy(primary="current", variants=variants, fallback=["mini", SPARE])
    decide(stage, "mini", FORCE)

    text = read(page, "/history")
    edit = f"from current ({OLD}) to current ({OLD}) by an override, with no trial."
    assert f"{edit} They differ in temperature. it rambled" in text
    assert f"Changed fallback from none to mini ({NEW}), {SPARE}." in text
    assert re.search(
        rf"from current \({OLD}\) to mini \({NEW}\) at once.*?an outage.*?by kim", text
    )
    assert not set(text) & set('[]{}"') and fits_a_phone(page)


def test_a_double_click_rolls_back_once_and_a_stale_form_is_refused(page, stage):
    decide(stage, NEW, FORCE)
    page.goto("/rollback?route=books")
    click_twice(page, "Roll back")
    assert f"On the record. Rolled back from {NEW} to {OLD}." in read(page)

    decide(stage, NEW, FORCE)
    page.goto("/rollback?route=books")
    decide(stage, OTHER, FORCE)
    follow(page, "Roll back", "button")
    assert "Nothing was changed" in read(page) and f"from {NEW} to {OTHER}" in read(page)
    assert standing(stage).rollout.variant.name == OTHER
    assert len(history(stage.store, kinds=["rolled_back"])) == 1

    page.goto(f"/promote?route=books&candidate={SPARE}")
    rollback(stage.store, stage.policy, "books", who="kim", now=time.time())
    page.get_by_label("Force it").check()
    page.get_by_label("Reason").fill("now")
    follow(page, "Promote", "button")
    assert "Nothing was changed" in read(page) and standing(stage).incumbent.name == NEW


def test_an_open_candidates_page_follows_its_rollout_and_remembers_its_rollback(page, stage):
    stage.deploy(shadow=SHADOW, rollout={"steps_percent": [50, 100]})
    add_trial(stage.store, stage.policy, at=time.time())
    decide(stage, NEW, Terms())
    assert "Rolling out, at 50%" in read(page, CANDIDATE)
    advance_rollout(stage.store, "books", standing(stage).rollout, evidence={}, now=time.time())
    page.clock.fast_forward(3000)
    expect(page.locator(".headline")).to_have_text("It is now the primary")

    rollback(stage.store, stage.policy, "books", who="kim", reason="It was rude.", now=time.time())
    end_trial(stage.store, "books", stage.policy.routes["books"].variant(NEW).fingerprint, 0)
    add_trial(stage.store, stage.policy, at=time.time() + 1)
    for path in (CANDIDATE, PROMOTE):
        assert re.search(r"[Pp]ass.*It was rolled back on .*It was rude", read(page, path))


def test_a_model_that_was_let_in_with_no_share_can_be_put_out_again(page, stage):
    add_trial(stage.store, stage.policy, at=time.time())
    page.goto(PROMOTE)
    page.get_by_label("Only let it serve a share").check()
    follow(page, "Promote", "button")
    follow(page, "Roll back…")
    assert f"{NEW} It has no requests now" in read(page)
    follow(page, "Roll back", "button")
    assert history(stage.store)[-1].kind == "rolled_back"


def test_a_failed_trial_and_its_form_say_only_what_is_true(page, stage):
    sides = mixed(200, 2, side(Outcome.EMPTY))
    add_trial(stage.store, stage.policy, sides, at=time.time(), text="Hi")
    text = read(page, CANDIDATE)
    assert "was empty on 50.0% of requests, and the current one on 0%." in text
    assert "waiting" not in text and "Export as cases" in text and fits_a_phone(page)
    assert "failed its trial" in read(page, "/") and page.locator("main .bad").count() == 0
    assert "Candidates, ranked" in read(page, "/route?route=books") and fits_a_phone(page)
    expect(page.locator("#ranking .badge")).to_have_text(["Fail", "Primary"])
    assert page.locator("main .bad").count() == 0
    purge(stage.store)
    assert "Export" not in read(page, CANDIDATE)

    follow(page, "Promote anyway")
    page.get_by_label("Reason").fill("please")
    follow(page, "Promote", "button")
    assert "Nothing was promoted" in read(page)
    follow(page, "History")
    page.go_back()
    assert "10%, then" in read(page)
    page.get_by_label("Force it").check()
    assert "10%, then" not in read(page) and "at once" in read(page)
    assert [change.kind for change in history(stage.store)].count("refused") == 1


def test_sessions_across_tabs_ports_and_pasted_links(page, stage):
    signed_out = page.get_by_role("heading", name="Sign in to the console")
    with stage.served("another token") as other_url, page.context.new_page() as second:
        second.goto(f"{other_url}/#token=another token")
        expect(second.get_by_role("button", name="Sign out")).to_be_visible()
        assert "Promote" in read(page, PROMOTE)

        second.goto(f"{stage.url}/history")
        follow(second, "Sign out", "button")
        expect(signed_out).to_be_visible()
        assert second.goto(other_url).status == second.goto(f"{stage.url}/sign-in").status == 200

    page.goto(f"{CANDIDATE}#token={READ_TOKEN}")
    expect(page.get_by_role("link", name="Read only")).to_be_visible()
    assert "Promote" not in read(page)
    page.evaluate(f"location.hash = 'token={ADMIN_TOKEN}'")
    expect(page.get_by_role("link", name="Promote anyway")).to_be_visible()
    assert ADMIN_TOKEN not in page.url


def test_signing_in_and_making_a_change_behind_a_tls_proxy(browser, stage, tmp_path):
    require(shutil.which("openssl"), "OpenSSL")
    decide(stage, NEW, FORCE)
    with tls_proxy(tmp_path, stage.url) as url, tab(browser, ignore_https_errors=True) as page:
        page.goto(f"{url}/rollback?route=books")
        page.get_by_label("Token").fill(ADMIN_TOKEN)
        follow(page, "Sign in", "button")
        assert [(it["secure"], it["httpOnly"]) for it in page.context.cookies()] == [(True, True)]
        follow(page, "Roll back", "button")
        assert page.url.startswith(url) and standing(stage).incumbent.name == OLD
        follow(page, "Sign out", "button")
        assert page.context.cookies() == []
