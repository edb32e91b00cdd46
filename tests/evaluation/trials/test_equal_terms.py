"""A replay is the request as it would be served, and neither side gains from being the old one."""

import time

import aiohttp
import pytest

from tests.support.shadow import NEW, OLD, Lab, chat, questions, record, until
from tests.support.simulator import simulate
from understudy.evaluation.calls.spend import spend_today
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.trials import faults
from understudy.evaluation.trials.counts import mean_cost
from understudy.evaluation.trials.trial import count_trials
from understudy.gateway.proxy.upstream import Upstreams
from understudy.policies.answers import Answer, Usage

pytestmark = pytest.mark.anyio

PRIVATE = {"zdr": True, "only": ["azure"], "sort": "price"}
PRESETS = {"private": {"provider": PRIVATE}, "search": {"plugins": [{"id": "web"}]}}
FREE = {"new": {"input_usd_per_million": 0, "output_usd_per_million": 0}}


@pytest.fixture
def lab(sqlite_store):
    with simulate(presets=PRESETS) as upstream:
        yield Lab(sqlite_store, upstream)


def report(lab, name=NEW):
    return assess(lab.store, lab.policy, "books", name, now=time.time())


def move_candidate(lab, base_url):
    direct = {"base_url": base_url, "formats": "messages", "prices": FREE}
    variants = {"new": {"model": "new", "upstream": "direct"}}
    lab.configure(upstreams={"direct": direct}, variants=variants, shadow={"candidates": "new"})


def messages(count):
    return [record(chat(f"Q{n}", max_tokens=99), format="messages") for n in range(count)]


@pytest.mark.parametrize("live_cached", [0, 90])
async def test_a_warm_cache_does_not_make_an_equal_model_look_dear(lab, live_cached):
    price = {"prompt": 1, "completion": 1, "cache_read": 0.1}
    lab.upstream.set_model(OLD, {"price": price, "cached_percent": 99})
    lab.upstream.set_model(NEW, {"price": price})
    lab.configure(gate={"max_cost_ratio": 1.2})
    live = Answer("An answer", usage=Usage(100, 1, None, live_cached))

    await lab.score([record("Question " * 500, answer=live)])

    [pair], gate, mean = lab.pairs(), report(lab), mean_cost(lab.store, lab.trial())
    assert pair.candidate.cost_usd > 8 * pair.incumbent.cost_usd
    [cost] = (check for check in gate.checks if check.name == "cost")
    assert cost.interval.estimate == pytest.approx(1)
    assert gate.candidate.cost_per_request_usd == pytest.approx(mean.incumbent_usd)


async def test_a_connection_that_fails_once_is_nobodys_fault_and_costs_nothing(lab, monkeypatch):
    send, failures = Upstreams.send, [aiohttp.ConnectionTimeoutError()]

    def flaky(self, request):
        if NEW.encode() in request.read() and failures:
            raise failures.pop()
        return send(self, request)

    monkeypatch.setattr(Upstreams, "send", flaky)

    await lab.score(questions(1))

    assert [pair.candidate.outcome for pair in lab.pairs()] == ["ok"]
    assert not failures and len(lab.upstream.calls_to(OLD)) == 1
    assert spend_today(lab.store, "books", time.time()).reserved_usd == 0


# Each of the two tries is sent again if it was a reused connection that dropped.
@pytest.mark.parametrize(("drops", "outcome"), [(1, "ok"), (4, "error")])
async def test_a_models_own_server_answers_for_hanging_up_twice(lab, drops, outcome):
    lab.upstream.set_model("new", {"script": ["drop"] * drops})
    move_candidate(lab, lab.upstream.base_url)

    await lab.score(messages(1), "new")

    assert [pair.candidate.outcome for pair in lab.pairs("new")] == [outcome]


async def test_an_upstream_that_stays_away_stops_the_trial_with_no_verdict(lab, monkeypatch):
    monkeypatch.setattr(faults, "_UNREACHED_TO_STOP", 2)
    move_candidate(lab, "http://127.0.0.1:9/v1")

    await lab.score(messages(2), "new")

    assert "Upstream direct cannot be reached" in lab.trial("new").stop.cause
    assert lab.pairs("new") == []


async def test_a_replay_has_the_callers_feature_headers_and_is_never_cached(lab):
    move_candidate(lab, lab.upstream.base_url)
    [sampled] = messages(1)
    sampled.sample.headers = [("anthropic-beta", "context-1m-2025-08-07")]

    await lab.score([sampled], "new")

    [shared], [direct] = lab.upstream.calls_to(OLD), lab.upstream.calls_to("new")
    assert shared.headers["anthropic-beta"] == direct.headers["anthropic-beta"]
    assert shared.headers["x-openrouter-cache"] == "false"
    assert direct.headers["anthropic-version"] and "x-openrouter-cache" not in direct.headers


async def test_a_replay_is_never_weaker_than_its_preset(lab):
    await lab.score(record(chat("Hi", preset=slug)) for slug in ("private", "unread", "search"))

    sent = {call.body["preset"]: call.body["provider"] for call in lab.upstream.calls_to(NEW)}
    deny = {"data_collection": "deny"}
    assert sent == {"private": PRIVATE | deny, "unread": {"zdr": True} | deny}
    assert lab.buckets().skipped == {"server_tools": 1}


async def test_a_judge_is_bound_by_the_preset_that_it_is_not_sent(lab):
    lab.configure(gate={"quality": {"model": "lab/judge"}})
    lab.keep([record(chat("Hi", preset="private"))])

    async with lab.evaluator():
        await until(lambda: lab.upstream.calls_to("lab/judge"))

    sent = lab.upstream.calls_to("lab/judge")[0].body
    assert sent["provider"] == {"zdr": True, "only": ["azure"], "data_collection": "deny"}
    assert "preset" not in sent


async def test_the_report_names_the_providers_that_it_does_not_speak_for(lab):
    others = [{"provider": "Keeper"}, {"provider": "Shunned", "tag": "shunned/fp8"}]
    lab.upstream.set_model(NEW, {"provider": "Careful", "other_endpoints": others})

    body = {"input": "Hi", "stream": True, "provider": {"ignore": ["shunned"]}}

    await lab.score([record(body, format="responses")])

    gate = report(lab)
    assert (gate.providers.measured, gate.providers.unmeasured) == ({"Careful": 1}, ("Keeper",))
    assert any("Careful (1)" in note and "live: Keeper." in note for note in gate.notes)


async def test_an_alias_is_priced_as_its_target_and_its_trial_ends_when_it_moves(lab):
    alias = "~lab/latest"
    lab.upstream.set_model(alias, {"alias_of": "lab/one"})
    lab.configure(shadow={"candidates": alias})
    await lab.score(questions(1), alias)
    assert [pair.candidate.alias_target for pair in lab.pairs(alias)] == ["lab/one"]

    lab.upstream.set_model(alias, {"alias_of": "lab/two"})
    lab.keep(questions(1, start=1))
    async with lab.evaluator():
        await until(lambda: count_trials(lab.store, "books") == 2)

    assert lab.pairs(alias) == []
