import json
import time
from types import SimpleNamespace

import pytest

from tests.support.trials import (
    NEW,
    OLD,
    OTHER,
    SHADOW,
    SPARE,
    add_trial,
    mixed,
    side,
    write_policy,
)
from understudy.evaluation.live.rollups import Rollup, add_rollups
from understudy.policies.answers import Outcome

SILENT = mixed(40, 2, side(Outcome.EMPTY, cost_usd=0.0001), side(cost_usd=0.0001))


@pytest.fixture
def score(sqlite_store, tmp_path):
    policy = write_policy(tmp_path, shadow=SHADOW)
    return lambda name, sides: add_trial(sqlite_store, policy, sides, at=time.time(), name=name)


def test_the_cheapest_pass_leads_and_silence_counts_against_quality(
    understudy, score, sqlite_store
):
    score(NEW, [side(cost_usd=0.0005)] * 200)
    score(SPARE, SILENT)
    score(OTHER, [side(cost_usd=0.0002, latency_ms=700)] * 200)
    score("lab-e/young", [side(cost_usd=0.002)] * 5)
    day = Rollup()
    day.of("fingerprint", OLD).seen[Outcome.OK] = 1000
    with sqlite_store.write() as db:
        add_rollups(db, "books", {int(time.time() / 60) - 30: day})

    ran = understudy("gate", "books")
    ranking = json.loads(understudy("gate", "books", "--json").out)

    rows = ranking["candidates"]
    assert [(row["name"], row["verdict"], row["score"]) for row in rows] == [
        (OTHER, "pass", 1),
        (NEW, "pass", 1),
        ("lab-e/young", "inconclusive", 1),
        (SPARE, "fail", 0.5),
    ]
    assert rows[0]["saving_per_month_usd"] == pytest.approx(0.0008 * ranking["requests_per_month"])
    lines = {line.split()[0]: " ".join(line.split()) for line in ran.out.splitlines() if line}
    assert lines[OTHER].startswith(f"{OTHER} pass 200 100% 0% 700 ms $0.20 $")
    assert "-$" in lines["lab-e/young"] and "(-100%)" in lines["lab-e/young"]
    assert ran.code == 0
    assert "| Quality |" in understudy("gate", "books", "--markdown").out


def test_the_exit_code_says_whether_any_has_passed_or_still_can(understudy, score, monkeypatch):
    score(SPARE, SILENT)
    assert understudy("gate", "books").code == 4
    clock = SimpleNamespace(time=time.time, monotonic=time.monotonic)
    clock.sleep = lambda _: score(NEW, SILENT)
    monkeypatch.setattr("understudy.gateway.cli.gate.time", clock)

    ran = understudy("gate", "books", "--wait")

    assert (ran.code, f"Undecided: {NEW} (0 pairs)." in ran.err) == (1, True)
    assert understudy("gate", "books", "--report-only").code == 0


def test_a_variant_that_has_been_edited_is_not_ranked_on_its_old_pairs(
    understudy, sqlite_store, tmp_path
):
    policy = write_policy(tmp_path, variants={"warm": NEW})
    add_trial(sqlite_store, policy, at=time.time(), name="warm")
    assert understudy("gate", "books").code == 0
    write_policy(tmp_path, variants={"warm": {"model": NEW, "params": {"temperature": 2}}})

    ran = understudy("gate", "books")

    assert (ran.code, "It has none." in ran.out) == (4, True)
