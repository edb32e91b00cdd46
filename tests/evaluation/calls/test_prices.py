import json

import anyio
import pytest

from tests.support.shadow import make_policy
from tests.support.simulator import simulate
from understudy.evaluation.calls.prices import Prices, UnknownPrice, dearest_rates, worst_case_usd
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies.costs import Rates
from understudy.policies.wire import CHAT

USUAL = {"prompt": "0.000001", "completion": "0.000004"}


def listing(*pricings):
    return {"data": {"endpoints": [{"pricing": pricing} for pricing in pricings]}}


def test_rates_are_the_dearest_of_any_endpoint_override_or_kind_of_token():
    long_prompts = {"min_prompt_tokens": 200_000, "input_cache_write": "0.000007"}
    other = {**USUAL, "internal_reasoning": "0.000009", "request": "0.01", "discount": 0.5}

    rates = dearest_rates(listing({**USUAL, "overrides": [long_prompts]}, other))

    assert rates == Rates(7e-6, 9e-6, 0.01)


@pytest.mark.parametrize("prompt", ["-1", "NaN", "inf", "free", "", None, [1]])
def test_one_endpoint_without_a_price_leaves_the_model_unknown(prompt):
    assert dearest_rates(listing(USUAL, {**USUAL, "prompt": prompt})) is None


def test_a_free_model_is_told_from_an_unlisted_one():
    assert dearest_rates(listing({"prompt": "0", "completion": "0"})) == Rates(0, 0)
    assert dearest_rates(listing()) is None


def test_a_recorded_listing_gives_its_dearest_endpoint(shared_data):
    recorded = json.loads((shared_data / "recorded/endpoints_excerpt.json").read_text())
    prices = [float(each["pricing"]["completion"]) for each in recorded["data"]["endpoints"]]

    assert dearest_rates(recorded).output_token_usd >= max(prices) > prices[0]


def test_the_worst_case_is_a_token_a_byte_and_every_choice_at_the_limit():
    body = {"model": "a/b", "n": 3, "messages": "日本"}
    size = len('{"model":"a/b","n":3,"messages":"日本"}'.encode())

    assert worst_case_usd(CHAT, body, 100, Rates(1, 2, 5)) == (size + 3 * 100 * 2 + 5) * 1.05


def test_a_preset_may_fill_the_whole_context():
    rates = Rates(1, 0, context_tokens=8000)

    assert worst_case_usd(CHAT, {"model": "a/b", "preset": "p"}, 1, rates) == 8000 * 1.05


def test_server_side_tools_have_no_worst_case():
    with pytest.raises(UnknownPrice, match="server-side tools"):
        worst_case_usd(CHAT, {"model": "a/b:online"}, 100, Rates(1, 1))


@pytest.mark.anyio
async def test_prices_come_from_the_catalog_once_or_else_from_the_policy():
    stated = {"small": {"input_usd_per_million": 2, "output_usd_per_million": 3}}
    with simulate({"a/b": {}, "openrouter/auto": {"price": "unknown"}}) as upstream:
        local = {"local": {"base_url": upstream.base_url, "prices": stated}}
        policy = make_policy(upstream.base_url, upstreams=local)
        async with open_upstreams(policy) as models:
            prices = Prices(models)
            async with anyio.create_task_group() as tasks:
                for _ in range(5):
                    tasks.start_soon(prices.rates, policy.upstreams, "openrouter", "a/b:nitro")
            assert [call.path for call in upstream.calls] == ["/api/v1/models/a/b/endpoints"]
            await prices.rates(policy.upstreams, "openrouter", "a/b:online")
            assert upstream.calls[-1].path == "/api/v1/models/a/b/endpoints"

            assert await prices.rates(policy.upstreams, "local", "small") == Rates(2e-6, 3e-6)
            for name, model in ("openrouter", "openrouter/auto"), ("local", "a/b"):
                with pytest.raises(UnknownPrice, match=f"upstreams.{name}.prices"):
                    await prices.rates(policy.upstreams, name, model)


def test_a_photograph_reserves_neither_its_bytes_nor_the_whole_context():
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 3_000_000}}
    body = {"model": "a/b", "messages": [{"role": "user", "content": [photo]}]}

    assert 50_000 < worst_case_usd(CHAT, body, 1, Rates(1, 0, context_tokens=10**6)) < 53_000
