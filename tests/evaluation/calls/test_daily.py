from contextlib import suppress

import anyio
import pytest

from understudy.evaluation.calls.budgets import CapReached, DailyBudget
from understudy.evaluation.calls.spend import DaySpend, spend_by_day, spend_today

pytestmark = pytest.mark.anyio

MIDNIGHT = 1_800_057_600


async def test_budgets_that_share_a_store_share_the_cap(store):
    budgets = [DailyBudget(store, "books", 1, lambda: MIDNIGHT) for _ in range(4)]
    granted = []

    async def reserve_until_refused(budget):
        with suppress(CapReached):
            while True:
                granted.extend(await budget.reserve([0.01, 0.01]))

    async with anyio.create_task_group() as tasks:
        for budget in budgets * 3:
            tasks.start_soon(reserve_until_refused, budget)

    assert len(granted) == 100
    assert spend_today(store, "books", MIDNIGHT) == DaySpend("2027-01-16", 0, 1)
    assert spend_today(store, "films", MIDNIGHT) == DaySpend("2027-01-16")


async def test_a_call_is_booked_to_the_utc_day_on_which_it_was_reserved(store):
    now = MIDNIGHT - 1
    budget = DailyBudget(store, "books", 1, lambda: now)
    [late] = await budget.reserve([0.9])
    with pytest.raises(CapReached):
        await budget.reserve([0.05, 0.15])
    await budget.note_reached()

    now = MIDNIGHT
    await budget.reserve([1])
    await budget.settle(late, 0.25)

    assert spend_by_day(store, "books", since=MIDNIGHT - 1) == [
        DaySpend("2027-01-15", settled_usd=0.25, at_cap=True),
        DaySpend("2027-01-16", reserved_usd=1),
    ]
