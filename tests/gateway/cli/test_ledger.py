import json

import pytest

from tests.support.trials import NEW, OLD, write_policy


@pytest.fixture(autouse=True)
def policy(tmp_path):
    write_policy(tmp_path)


def test_force_then_rollback_leaves_who_and_why_in_history(understudy, monkeypatch):
    monkeypatch.setenv("LOGNAME", "deploy-bot")

    forced = understudy("promote", "books", NEW, "--force", "--reason", "retired\n\x1b[2J")
    undone = understudy("rollback", "books", "--reason", "too slow")

    assert (forced.code, undone.code) == (0, 0)
    assert f"{NEW} is now the primary of books" in forced.out
    assert f"{OLD} takes back the traffic" in undone.out
    changes = json.loads(understudy("history", "--json").out)
    assert [change["kind"] for change in changes] == ["adopted", "forced", "rolled_back"]
    assert changes[1]["evidence"]["verdict"] == "inconclusive"
    assert changes[2]["who"].startswith("deploy-bot@")
    shown = understudy("history", "books", "--limit", 2).out
    assert "retired \\x1b[2J" in shown and "too slow" in shown and "adopted" not in shown


def test_promote_json_says_what_happened(understudy):
    ran = understudy("promote", "books", NEW, "--json")

    promotion = json.loads(ran.out)
    assert (ran.code, promotion["result"], promotion["report"]["pairs"]) == (4, "refused", 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["promote", "books", NEW, "--force"], "needs --reason"),
        (["promote", "books", NEW, "--accept", "empty", "--reason", " "], "needs --reason"),
        (["promote", "books", NEW, "--accept", "latncy", "--reason", "x"], "Did you mean latency?"),
        (["promote", "boks", NEW], "Did you mean books?"),
        (["promote", "books", "mini"], "neither a variant of route books nor a model id"),
        (["gate", "books", NEW, "--json", "--markdown"], "Remove one of the two"),
        (["rollback", "books"], "has no record of route books"),
        (["history", "boks"], "Did you mean books?"),
    ],
)
def test_bad_usage_exits_3_with_the_fix(understudy, arguments, message):
    ran = understudy(*arguments)

    assert (ran.code, message in ran.err) == (3, True)
