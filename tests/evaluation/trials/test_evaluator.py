import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
import sqlalchemy as sa

from tests.support.shadow import NEW, OLD, Lab, policy_document, questions, record, until
from tests.support.simulator import simulate, wait_until
from understudy.evaluation.calls.spend import spend_by_day, spend_today
from understudy.evaluation.samples.lookup import sample_totals
from understudy.evaluation.trials.counts import SampleCounts

pytestmark = pytest.mark.anyio


@pytest.fixture
def upstream():
    with simulate() as simulator:
        yield simulator


@contextmanager
def evaluator_process(policy_path, store_url):
    command = [sys.executable, "-m", "tests.support.shadow", policy_path, store_url]
    with (
        policy_path.with_name("output").open("ab") as output,
        subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=output) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def test_racing_evaluators_keep_the_cap_and_a_killed_one_loses_and_repeats_nothing(
    store, store_url, upstream, tmp_path
):
    """Every answer runs to the output limit, so the bill is close to the worst case."""
    cap_usd, policy_path = 0.25, tmp_path / "understudy.yaml"
    shadow = {"max_usd_per_day": cap_usd, "max_output_tokens": 1000}
    policy_path.write_text(json.dumps(policy_document(upstream.base_url, shadow=shadow)))
    long_answer = {"text": "word " * 900}
    upstream.set_model("*", long_answer | {"latency_ms": 60_000})
    lab = Lab(store, upstream, shadow=shadow)
    lab.keep(questions(40))

    with evaluator_process(policy_path, store_url) as doomed:
        wait_until(lambda: len(upstream.calls_to(OLD) + upstream.calls_to(NEW)) == 8, 60)
        upstream.set_model("*", long_answer | {"latency_ms": 20})
        with evaluator_process(policy_path, store_url):
            wait_until(lambda: lab.buckets().scored, 60)
            doomed.kill()
            with anyio.from_thread.start_blocking_portal() as portal:
                with portal.wrap_async_context_manager(lab.evaluator()):
                    wait_until(lambda: _is_spent(store, upstream, cap_usd), 60)
                    time.sleep(0.3)
                assert cap_usd - 0.03 < upstream.billed_usd <= cap_usd
                assert lab.buckets().waiting > 0

                lab.configure(shadow=shadow | {"max_usd_per_day": 100})
                with portal.wrap_async_context_manager(lab.evaluator()):
                    wait_until(lab.is_idle, 60)
            output, here = tmp_path / "output", sum(each.pairs for each in lab.scored)
            wait_until(lambda: output.read_text().count("pairs 1") == 40 - here)

    assert [pair.sample_id for pair in lab.pairs()] == list(range(1, 41))
    days = spend_by_day(store, "books", since=0)
    assert sum(day.reserved_usd for day in days) > 8 * 0.004
    assert sum(day.settled_usd + day.reserved_usd for day in days) >= upstream.billed_usd


def _is_spent(store, upstream, cap_usd):
    today = spend_today(store, "books", time.time())
    assert today.settled_usd + today.reserved_usd <= cap_usd
    return today.at_cap and upstream.billed_usd > cap_usd - 0.03 and not upstream.open_calls


async def test_a_new_candidate_is_scored_at_once_on_the_samples_already_kept(
    sqlite_store, upstream
):
    lab = Lab(sqlite_store, upstream)
    lab.keep(questions(10))

    async with lab.evaluator():
        await until(lab.is_idle)
        lab.configure(shadow={"candidates": [NEW, "lab/newer"]})
        await until(lambda: lab.is_idle("lab/newer"))

    assert lab.buckets() == lab.buckets("lab/newer") == SampleCounts(10, 0, {})
    assert len(upstream.calls_to(NEW)) == 10


async def test_a_settled_trial_costs_nothing_until_it_is_open_again(sqlite_store, upstream):
    lab = Lab(sqlite_store, upstream)
    lab.is_settled = True
    lab.keep(questions(3))

    async with lab.evaluator():
        await until(lab.trial)
        await anyio.sleep(0.1)
        assert upstream.total_calls == 0
        lab.is_settled = False
        await until(lab.is_idle)


async def test_an_evaluator_that_is_stopped_hands_its_samples_back_at_once(sqlite_store, upstream):
    upstream.set_model(NEW, {"fault": "silence"})
    lab = Lab(sqlite_store, upstream)
    lab.keep(questions(2))
    async with lab.evaluator():
        await until(lambda: len(upstream.calls_to(NEW)) == 2)

    with sqlite_store.read() as db:
        assert db.scalar(sa.text("SELECT max(leased_until) FROM pairs")) == 0
    assert lab.buckets() == SampleCounts(0, 2, {})


async def test_while_the_store_is_away_nothing_is_spent_and_no_pair_is_lost(sqlite_store, upstream):
    upstream.set_model("*", {"latency_ms": 30})
    lab = Lab(sqlite_store, upstream)
    lab.keep(questions(20))

    def refuse(*_):
        raise sa.exc.OperationalError("", None, OSError("the store is away"))

    async with lab.evaluator():
        await until(lambda: upstream.calls_to(NEW))
        sa.event.listen(sqlite_store.engine, "before_cursor_execute", refuse)
        before = len(upstream.calls_to(NEW))
        await anyio.sleep(0.3)
        assert len(upstream.calls_to(NEW)) <= before + 4
        sa.event.remove(sqlite_store.engine, "before_cursor_execute", refuse)
        await until(lab.is_idle)

    assert lab.buckets() == SampleCounts(20, 0, {})
    assert len(upstream.calls_to(NEW)) == 20


async def test_the_evaluator_erases_expired_samples(sqlite_store, upstream):
    lab = Lab(sqlite_store, upstream)
    lab.keep([record("Old", at=time.time() - 2 * 86_400), record("New")])
    lab.configure(sample={"keep_days": 1})

    async with lab.evaluator():
        await until(lambda: sample_totals(sqlite_store, "books").stored == 1)
