"""A flood of pages takes one thread, and holds up neither a rollback nor other work."""

import threading

import anyio
import httpx
import pytest

from tests.support.trials import NEW
from understudy.evaluation.status.routes import read_status


@pytest.mark.anyio
async def test_a_rollback_goes_past_a_flood_of_stuck_pages(site, monkeypatch):
    site.deploy(split={NEW: 30}, override={NEW: "tried"})
    form = await anyio.to_thread.run_sync(lambda: site.form("/rollback", route="books"))
    release, begun, statuses = threading.Event(), [], []

    def stuck(*arguments):
        begun.append(arguments)
        release.wait(60)
        return read_status(*arguments)

    async def look():
        statuses.append((await client.get("/")).status_code)

    monkeypatch.setattr("understudy.gateway.console.pages.read_status", stuck)
    reach = {"transport": httpx.ASGITransport(site.http.app), "base_url": site.http.base_url}
    async with (
        httpx.AsyncClient(**reach, cookies=site.http.cookies) as client,
        anyio.create_task_group() as group,
    ):
        try:
            # More than the 40 threads that the ledger's follower draws on.
            for _ in range(60):
                group.start_soon(look)
            while len(statuses) < 43 or not begun:
                await anyio.sleep(0.01)
            assert (await client.post("/rollback", data=form)).status_code == 303
            assert await anyio.to_thread.run_sync(lambda: site.kinds[-1]) == "rolled_back"
            assert (len(begun), set(statuses)) == (1, {503})
        finally:
            release.set()
    assert len(statuses) == 60
