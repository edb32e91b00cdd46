import json
import time
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from tests.support.trials import (
    DEFAULT_CHECKS,
    NEW,
    SHADOW,
    add_trial,
    mixed,
    side,
    stop_trial,
    write_policy,
)
from understudy.evaluation.calls.spend import utc_day
from understudy.evaluation.store.tables import spend_days
from understudy.policies.answers import Outcome

OFTEN_EMPTY = mixed(100, 4, side(Outcome.EMPTY))
HOSTILE = "\x1b[2J[bold]x[/bold]\n\n</pre><script>| ![a](b) `c`"


@pytest.fixture
def score(sqlite_store, tmp_path):
    policy = write_policy(tmp_path, shadow=SHADOW)
    return lambda *sides, **how: add_trial(sqlite_store, policy, *sides, at=time.time(), **how)


@pytest.mark.parametrize(
    ("sides", "code", "verdict"),
    [(None, 0, "pass"), (OFTEN_EMPTY, 1, "fail"), ([], 4, "inconclusive")],
)
def test_the_exit_code_follows_the_verdict_in_every_form(understudy, score, sides, code, verdict):
    score(sides)

    for form in ([], ["--markdown"], ["--json"]):
        ran = understudy("gate", "books", NEW, *form)
        assert (ran.code, verdict in ran.out.lower()) == (code, True)
    assert understudy("gate", "books", NEW, "--report-only").code == 0
    assert understudy("promote", "books", NEW).code == code


def test_json_has_the_promised_fields(understudy, score):
    score(OFTEN_EMPTY)

    report = json.loads(understudy("gate", "books", NEW, "--json").out)

    assert (report["verdict"], report["pairs"]) == ("fail", 100)
    assert [check["name"] for check in report["checks"]] == DEFAULT_CHECKS
    assert report["checks"][0]["candidate"] == {"count": 25, "of": 100}
    assert report["checks"][0]["incumbent"] == {"count": 0, "of": 100}


def test_stored_text_stays_text(understudy, score, sqlite_store):
    score(OFTEN_EMPTY, text=HOSTILE)
    stop_trial(sqlite_store, HOSTILE, "Fix it.")

    shown = understudy("gate", "books", NEW).out
    page = MarkdownIt().enable("table").render(understudy("gate", "books", NEW, "--markdown").out)

    assert "25 of 100 (25.0%)" in shown
    assert "\x1b" not in shown + page
    assert "[bold]x[/bold]" in shown
    assert "<script" not in page and "<img" not in page
    assert page.count("&lt;script&gt;") == 1 + 5 * 3


def test_a_stopped_trial_exits_3_with_the_cause_and_the_fix(understudy, score, sqlite_store):
    score([])
    stop_trial(sqlite_store, "It rejects `temperature`.", "Set it to null.")

    ran = understudy("gate", "books", NEW, "--wait")

    assert ran.code == understudy("promote", "books", NEW).code == 3
    assert "It rejects `temperature`. Set it to null." in ran.out


def test_wait_shows_progress_until_there_is_a_verdict(understudy, score, monkeypatch):
    clock = SimpleNamespace(time=time.time, monotonic=time.monotonic)
    clock.sleep = lambda _: score([side()] * 50)
    monkeypatch.setattr("understudy.gateway.cli.gate.time", clock)

    ran = understudy("gate", "books", NEW, "--wait", "--json")

    assert (ran.code, json.loads(ran.out)["verdict"]) == (0, "pass")
    assert "50 pairs scored" in ran.err


def test_wait_does_not_wait_for_a_candidate_that_nothing_scores(understudy, score):
    ran = understudy("gate", "books", "lab-b/typo", "--wait")

    assert (ran.code, "Nothing is scoring" in ran.out) == (4, True)


def test_a_mistyped_candidate_gets_a_suggestion(understudy, score):
    assert f"Did you mean {NEW}?" in understudy("gate", "books", NEW[:-1]).out


def test_a_wait_that_runs_out_says_whether_the_cap_held_it_up(understudy, score, sqlite_store):
    assert understudy("gate", "books", NEW, "--timeout", 0).code == 4
    days = [{"day": utc_day(time.time() + ahead)} for ahead in (0, 86_400)]
    with sqlite_store.write() as db:
        at_cap = {"route": "books", "settled_nanousd": 1, "reserved_nanousd": 0, "at_cap": True}
        db.execute(spend_days.insert().values(at_cap), days)

    ran = understudy("gate", "books", NEW, "--timeout", 0)

    assert (ran.code, "shadow.max_usd_per_day" in ran.out) == (2, True)
