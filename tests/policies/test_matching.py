import pytest

from understudy.evaluation.samples.sites import sentence_hashes
from understudy.policies.config.policy import Policy, load_policy
from understudy.policies.errors import ConfigError
from understudy.policies.matching import RouteTable
from understudy.policies.wire import CHAT, MESSAGES, RESPONSES

MODEL = "app/model"
ENTRIES = {
    "rest": MODEL,
    "books": {"model": MODEL, "system_contains": "Find the  book (é)"},
    "tools": {"model": MODEL, "tool": "look_up"},
    "both": {"model": MODEL, "tool": "look_up", "system_contains": "book"},
    "shaped": {"model": MODEL, "schema": "order"},
    # Policies hold this number, so it must stay what it is.
    "hashed": {"model": "understudy/rest", "system_hash": "85f3768e"},
}
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


def prompted(text, **fields):
    turns = [{"role": "system", "content": text}, {"role": "user", "content": "find the book (é)"}]
    return {"messages": turns, **fields}


@pytest.mark.parametrize("order", [list, reversed])
def test_the_most_specific_entry_wins_whatever_the_order_of_the_file(order):
    routes = {name: {"match": entry} for name, entry in order(ENTRIES.items())}
    policy = Policy.model_validate({"defaults": {"primary": "a/b"}, "routes": routes})
    find = RouteTable(policy, sentence_hashes).find
    titled = {"format": {"type": "json_schema", "schema": {"title": "order"}}}
    naming = prompted("Name the book. Reply as JSON, under `recommendations`.")

    assert find(MODEL, CHAT, prompted("Be brief.")) == "rest"
    assert find(MODEL, CHAT, prompted("Please FIND the\nbook (É) now")) == "books"
    assert find(MODEL, CHAT, prompted("Be brief.", tools=TOOLS)) == "tools"
    assert find(MODEL, CHAT, prompted("Find the book (é)", tools=TOOLS)) == "both"
    assert find(MODEL, RESPONSES, {"instructions": "find the book (é)", "input": "x"}) == "books"
    assert find(MODEL, MESSAGES, {"output_config": titled, "messages": 7, "tools": 7}) == "shaped"
    assert [find(it, CHAT, naming) for it in ("rest", "understudy/rest")] == ["hashed"] * 2
    assert find("other/model", CHAT, prompted("Find the book (é)")) is None


def test_a_routes_own_value_wins_over_the_defaults_key_by_key():
    defaults = {
        "primary": "a/b",
        "Fallback": ["c/d"],
        "variants": {"mini": {"model": "e/f", "params": {"seed": 1}}, "big": "g/h"},
        "shadow": {"max-usd-per-day": 2, "candidates": ["mini"]},
    }
    own = {"fallback": [], "shadow": {"Candidates": ["big"]}, "variants": {"mini": "i/j"}}
    typed = {"defaults": defaults, "routes": {"plain": None, "own": own, "off": {"shadow": None}}}

    plain, own, off = Policy.model_validate(typed).routes.values()

    assert (plain.primary, plain.fallback, own.fallback) == ("a/b", ("c/d",), ())
    assert (own.shadow.max_usd_per_day, own.shadow.candidates, off.shadow) == (2, ("big",), None)
    assert (own.variant("mini").params, own.variant("big").model) == ({}, "g/h")


@pytest.mark.parametrize(
    ("default", "own", "said"),
    [
        ("gate: {confidence: 7}", "gate: {verdict_days: 1}", ":3: defaults.gate.confidence is 7"),
        ("gate: {confidence: 0.9}", "gate: {confidence: 7}", ":6: routes.r.gate.confidence is 7"),
        ("fallback: [nope]", "deadline_ms: 9", ":3: defaults.fallback.0 is 'nope'"),
        ("fallback: [a/c]", "fallback: [nope]", ":6: routes.r.fallback.0 is 'nope'"),
        (
            "fallbak: a/c",
            "",
            ":3: defaults.fallbak is not a key of a route. Did you mean fallback?",
        ),
        ("override: {a/b: why}", "", "defaults.override would let every new route past the ledger"),
        ("", "match: [{model: a/b, tols: x}]", ":6: routes.r.match.0.tols is not a known key"),
        ("", "match: [{tool: x}]", "routes.r.match.0.model is missing"),
        ("", "match: [{model: a/b, system_contains: ' '}]", "system_contains.0 is ' '"),
        ("", "match: {model: a/b, tool: x}\n  s: {match: {model: a/b, tool: [x]}}", "already choo"),
    ],
)
def test_a_mistake_is_shown_once_where_it_was_written(tmp_path, default, own, said):
    path = tmp_path / "p.yaml"
    path.write_text(f"defaults:\n  primary: a/b\n  {default}\nroutes:\n  r:\n    {own}\n  t:\n")

    with pytest.raises(ConfigError) as raised:
        load_policy(path)

    assert said in str(raised.value)
    assert "\n" not in str(raised.value)
