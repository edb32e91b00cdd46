import json

import pytest

from tests.support.simulator import simulate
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


def test_avoid_finds_the_slugs_in_the_catalog_and_goes_on_the_record(
    understudy, tmp_path, monkeypatch
):
    bedrock = {"provider": "Amazon Bedrock", "tag": "amazon-bedrock/eu"}
    monkeypatch.setenv("OPENROUTER_API_KEY", "TESTONLY")
    with simulate({"*": {"other_endpoints": [bedrock]}}) as upstream:
        policy = {"upstreams": {"openrouter": {"base_url": upstream.base_url}}}
        policy |= {"routes": {"books": {"primary": OLD}}}
        (tmp_path / "understudy.yaml").write_text(json.dumps(policy))
        understudy("promote", "books", NEW, "--force", "--reason", "a first record")
        avoided = understudy("avoid", "books", "amazon-bedrock", "--for", "30m")

    assert f"{NEW} is kept off its provider Amazon Bedrock until" in avoided.out
    (route,) = json.loads(understudy("status", "--json").out)["routes"]
    assert [it["slugs"] for it in route["avoided"]] == [["amazon-bedrock/eu"]] * 2
    unreachable = understudy("avoid", "books", "Simulator")
    assert (unreachable.code, "Try again" in unreachable.err) == (3, True)
    assert "provider restored" in understudy("avoid", "books", "Amazon Bedrock", "--clear").out
    assert "Nothing was changed" in understudy("avoid", "books", "Amazon Bedrock", "--clear").out
