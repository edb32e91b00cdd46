import json
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from tests.support.shadow import chat, make_policy, until
from tests.support.simulator import simulate
from understudy.evaluation.calls.budgets import CapReached, DailyBudget, MemoryBudget
from understudy.evaluation.calls.meter import Meter
from understudy.evaluation.calls.prices import UnknownPrice
from understudy.evaluation.calls.spend import spend_today
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies.wire import CHAT

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def upstream():
    with simulate({}) as simulator:
        yield simulator


@asynccontextmanager
async def metered(upstream, model, cap_usd=1, budget=None):
    upstream.set_model("a/b", model)
    policy, budget = make_policy(upstream.base_url), budget or MemoryBudget(cap_usd)
    async with open_upstreams(policy) as models:
        meter = Meter(models, policy.upstreams, budget, max_output_tokens=1000)

        async def call(timeout_ms=20_000, **fields):
            body = chat("Hello", model="a/b", **fields)
            return await meter.call("openrouter", CHAT, body, timeout_ms=timeout_ms)

        yield call, budget


@pytest.mark.parametrize("byok", [False, True])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_settles_to_what_was_billed(upstream, byok, stream):
    async with metered(upstream, {"byok": byok}) as (call, budget):
        await call(stream=stream)

    assert budget.settled_usd == pytest.approx(upstream.calls[-1].cost_usd, rel=0.06)
    assert budget.settled_usd > 0 == budget.reserved_usd


@pytest.mark.parametrize(
    ("behaviour", "is_kept"),
    [
        ({"error": 400}, False),
        ({"error": 429}, False),
        ({"error": 408}, True),
        ({"error": 502}, True),
        ({"error": {"status": 429, "inside_200": True}}, True),
        ({"fault": "drop"}, True),
    ],
)
async def test_a_failed_call_keeps_its_reservation_unless_turned_away(upstream, behaviour, is_kept):
    async with metered(upstream, behaviour) as (call, budget):
        result = await call()

    assert (budget.reserved_usd > 0.004, result.cost_usd is None) == (is_kept, is_kept)
    assert budget.settled_usd == 0


async def test_only_a_request_without_a_limit_gets_ours(upstream):
    async with metered(upstream, {"text": "word " * 2000}) as (call, _):
        ours, theirs = await call(), await call(max_completion_tokens=20)
        await call(reasoning={"max_tokens": 2000})

    sent = [CHAT.output_limit(each.body) for each in upstream.calls[-3:]]
    assert sent == [1000, 20, 3000]
    assert theirs.reply.answer.hit_output_limit
    assert (ours.cut_by_our_limit, theirs.cut_by_our_limit) == (True, False)


async def test_a_model_that_stops_far_short_of_our_limit_was_not_cut_by_it(upstream):
    choice = {"message": {"role": "assistant", "content": "Well"}, "finish_reason": "length"}
    body = {"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 20}}
    async with metered(upstream, {"raw": {"body": json.dumps(body)}}) as (call, _):
        made = await call()

    assert (made.reply.answer.hit_output_limit, made.cut_by_our_limit) == (True, False)


async def test_twenty_parallel_calls_of_unknown_price_are_never_made(upstream):
    before = len(upstream.calls_to("a/b"))
    async with metered(upstream, {"price": "unknown"}, cap_usd=0.01) as (call, _):
        with pytest.RaisesGroup(*[UnknownPrice] * 20):
            async with anyio.create_task_group() as tasks:
                for _ in range(20):
                    tasks.start_soon(_shielded, call)

    assert len(upstream.calls_to("a/b")) == before


async def _shielded(call):
    with anyio.CancelScope(shield=True):
        await call()


@pytest.mark.parametrize(("text", "made"), [("word " * 2000, 2), ("Yes", 20)])
async def test_parallel_calls_use_the_cap_and_never_pass_it(upstream, text, made):
    """Each reserves $0.0043. Cheap calls wait for the room that open ones will give back."""
    before, billed_usd = len(upstream.calls_to("a/b")), upstream.billed_usd

    async def call_if_it_fits():
        with suppress(CapReached):
            await call()

    async with (
        metered(upstream, {"text": text}, cap_usd=0.01) as (call, _),
        anyio.create_task_group() as tasks,
    ):
        for _ in range(20):
            tasks.start_soon(call_if_it_fits)

    assert len(upstream.calls_to("a/b")) - before == made
    assert upstream.billed_usd - billed_usd <= 0.01


async def test_waiting_for_an_open_call_is_not_reaching_the_cap(upstream, sqlite_store):
    def at_cap():
        return spend_today(sqlite_store, "books", 0).at_cap

    # There is room for one worst case.
    budget = DailyBudget(sqlite_store, "books", 0.006, lambda: 0)
    async with metered(upstream, {"fault": "silence"}, budget=budget) as (call, _):
        async with anyio.create_task_group() as calls:
            calls.start_soon(call)
            await until(lambda: upstream.open_calls)
            with anyio.move_on_after(0.1):
                await call()
            assert not at_cap()
            calls.cancel_scope.cancel()

        with pytest.raises(CapReached):
            await call()
        assert at_cap()
