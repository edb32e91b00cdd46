"""`init` and `check`, and through them the reading of policies."""

import json

import pytest

from tests.support.gateway import write_policy
from tests.support.simulator import simulate
from understudy.policies.config.policy import load_policy

ROUTE = "routes:\n  books:\n    primary: a/b\n"


@pytest.fixture
def policy(tmp_path):
    return tmp_path / "understudy.yaml"


@pytest.mark.parametrize("flags", [(), ("--simulated",)])
def test_init_writes_a_valid_policy_and_never_overwrites_one(understudy, policy, flags):
    assert understudy("init", *flags).code == understudy("check").code == 0
    assert bool(load_policy(policy).routes["default"].shadow) == bool(flags)

    policy.write_text("mine")
    assert (understudy("init").code, policy.read_text()) == (3, "mine")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "hedge_after: 300",
            "routes.books.hedge_after is not a known key. Did you mean hedge_after_ms?",
        ),
        (
            "hedge_after_ms: soon",
            "hedge_after_ms is 'soon'. It should be milliseconds such as 2000",
        ),
        ("hedge_after_ms: 600000", "is 600000 but deadline_ms is 570000, so the hedge could never"),
        ("deadline_ms: -5", "deadline_ms is -5. It should be greater than 0."),
        ("deadline_ms: true", "deadline_ms is True. It should be a number."),
        ("stream_commit: all", "is 'all'. It should be 'output', 'reasoning' or 'complete'."),
        ("fallback: [mini]", "fallback.0 is 'mini', which is neither one of this route's variants"),
        ("fallback: a/c, a/d", "is 'a/c, a/d', which is neither"),
        ("split: {a/c: 70, a/d: 40}", "split adds up to 110%. Lower the shares"),
        ("split: {a/c: 0.7}", "split.a/c is 0.7. It should be a valid integer"),
        ("split: {a/b: 30, a/c: 20}", "the primary takes whatever the arms leave"),
        ("shadow: {candidates: [a/c]}", "shadow.max_usd_per_day is missing. Add it."),
        ("answer: {requires: 'books['}", "is 'books['. It is not JMESPath."),
        ("answer: {empty_if: 'sorry|'}", "matches every answer"),
        ("sample: {redact_patterns: ['(']}", "It is not an RE2 pattern"),
        ("rollout: {steps_percent: [50, 10]}", "The steps should rise and end at 100"),
        ("variants: {m: {model: a/c, upstream: openroute}}", "Did you mean openrouter?"),
        ("variants: {m: {model: a/c, system_prompt_file: gone.txt}}", "gone.txt: No such file"),
        ("variants: {m: {model: a/c, params: {stream: true}}}", "params.stream is not a parameter"),
        ("variants: {'my model': a/c}", "with no spaces"),
        ("assign: {posthog_flag: f, variants: {true: a/c}}", "Add `posthog:"),
        ("assign: {posthog_flag: f}", "assign.variants is missing"),
        ("primary: a/c", 'found duplicate key "primary"'),
        ("Primary: a/c", "repeats primary"),
    ],
)
def test_a_mistake_gets_the_file_line_key_value_and_fix(understudy, policy, line, said):
    policy.write_text(f"{ROUTE}    {line}\n")

    ran = understudy("check")

    assert ran.code == 3
    assert ran.err.startswith("understudy.yaml:4: ") and said in ran.err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "routes is missing"),
        ("- a\n", "should be a mapping"),
        ("routes:\n\tbooks: {}\n", "Indent with spaces"),
        (f"```yaml\n{ROUTE}```\n", "Remove the ``` lines"),
        (ROUTE + "    match:\xa0[a/b]\n    split: {}\n", "Line 4 has a no-break space"),
        ("routes: &loop {books: *loop}\n", "refers to itself"),
        ("routes: " + "[" * 5000, "nested too deeply"),
        (ROUTE + "  more: {primary: a/b, match: books}\n", "already chooses route books"),
        (ROUTE + "store: mysql://me:hunter2@127.0.0.1/db\n", "should start with sqlite:///"),
        (ROUTE + "upstreams: {openrouter: {api_key_env: sk-or-hunter2}}\n", "not its value"),
        (ROUTE + "upstreams: {openrouter: {api_key: sk-or-hunter2}}\n", "mean api_key_env?"),
        (ROUTE + "upstreams: {own: {base_url: 'http://me:hunter2@127.0.0.1'}}\n", "password"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "holds over",
        ),
    ],
    ids=lambda each: each[-24:],
)
def test_a_broken_file_is_explained_without_showing_a_secret(understudy, policy, text, said):
    policy.write_text(text)

    ran = understudy("check")

    assert (ran.code, said in ran.err, "hunter2" in ran.err) == (3, True, False)


def test_a_policy_as_people_type_it_reads_like_a_clean_one(policy):
    policy.write_text(
        ROUTE + "    fallback: [a/c]\n    split: {a/d: 70}\n    hedge_after_ms: 'off'\n"
    )
    clean = load_policy(policy)
    typed = (
        "\ufeff---\nRoutes:\n  books:\n    Primary: a/b  \n\n    fallback: a/c\n    sample:\n"
        "    split: {a/d: 70 %}\n    hedge-after-ms: Off\n    stream_commit: Output\n"
    )
    policy.write_bytes(typed.replace("\n", "\r\n").encode())

    assert load_policy(policy).model_dump() == clean.model_dump()


def test_paths_are_relative_to_the_policy_however_it_is_named(understudy, tmp_path, monkeypatch):
    (folder := tmp_path / "config").mkdir()
    (folder / "prompt.txt").write_text("Be brief")
    (folder / "p.yaml").write_text(
        f"{ROUTE}    variants: {{m: {{model: a/c, system_prompt_file: prompt.txt}}}}"
    )

    assert "understudy init" in understudy("check").err
    assert understudy("check", "--policy", "config/p.yaml").code == 0
    monkeypatch.setenv("UNDERSTUDY_POLICY", "config/p.yaml")
    assert understudy("status").code == 0
    assert (folder / "understudy.db").exists()


def test_bad_usage_exits_3(understudy):
    assert understudy("chek").code == understudy("check", "--nope").code == 3


def test_a_plan_shows_what_would_be_held_and_records_nothing(understudy, policy):
    policy.write_text(ROUTE + "    split: {a/c: 70}\n")

    ran = understudy("check", "--plan")

    assert "books would be served by a/b 100%" in ran.out and "held: a/c needs a pass" in ran.out
    assert json.loads(understudy("history", "--json").out) == []


def test_online_finds_what_only_the_catalog_knows(understudy, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "any")
    (tmp_path / "schema.json").write_text(
        '{"type": "object", "properties": {"a": {"type": "string"}}}'
    )
    models = {
        "a/first": {"price": {"prompt": 2, "completion": 8}, "supported_parameters": ["seed"]},
        "a/router": {"price": "unknown"},
        "b/second": {},
    }
    variants = {
        "warm": {"model": "a/first:nitro", "params": {"temperature": 1, "seed": 1}},
        "strict": {"model": "b/second", "response_schema_file": "schema.json"},
    }
    route = {"primary": "a/first", "fallback": ["a/router", "b/secnod"], "variants": variants}
    with simulate(models) as upstream:
        write_policy(tmp_path, upstream, {"books": route})
        ran = understudy("check", "--online")

    assert ran.code == 3
    for expected in (
        "note: books: a/first costs up to $2 in and $8 out per million tokens.",
        "warning: books: a/router is a fallback from the primary's own lab (a)",
        "warning: books: a/router has no known price",
        "is b/secnod, which upstream openrouter does not have. Did you mean b/second?",
        "warning: books: warm sets temperature, which a/first does not support",
        "error: books: strict has a response schema that strict mode rejects",
    ):
        assert expected in ran.out
    assert "sets seed" not in ran.out
    assert "did not give /models" in understudy("check", "--online").err


def test_online_refuses_a_candidate_whose_replays_would_be(understudy, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "any")
    route = {
        "primary": "a/first",
        "shadow": {"candidates": ["a/first:online"], "max_usd_per_day": 1},
    }
    with simulate({"a/first": {}}) as upstream:
        write_policy(tmp_path, upstream, {"books": route})
        ran = understudy("check", "--online")

    assert ran.code == 3
    assert "error: books: a/first:online has no known price. Remove `:online`" in ran.out


LOCAL = """
upstreams: {local: {base_url: "http://127.0.0.1:1/v1"}}
routes:
  books:
    variants: {old: {model: a, upstream: local}, new: {model: b, upstream: local}}
    primary: old
"""


def test_check_says_what_serve_would_miss(understudy, policy):
    policy.write_text(ROUTE + 'posthog: {host: "http://127.0.0.1:1"}')

    ran = understudy("check")

    assert ran.code == 0
    assert "POSTHOG_PROJECT_KEY is not set" in ran.out and "OPENROUTER_API_KEY is not" in ran.out


def test_local_servers_need_a_client_key_and_none_for_openrouter(understudy, policy):
    policy.write_text(LOCAL)
    said = understudy("check").out
    assert "UNDERSTUDY_CLIENT_KEYS" in said and "OPENROUTER" not in said

    for use in ("fallback: [a/b]", "gate: {quality: {model: a/b}}"):
        policy.write_text(f"{LOCAL}    {use}")
        assert "OPENROUTER_API_KEY" in understudy("check").out


def test_a_model_with_no_price_cannot_be_shadowed(understudy, policy):
    policy.write_text(LOCAL)
    ran = understudy("check")
    assert (ran.code, "warning: books: old has spend that cannot" in ran.out) == (0, True)

    policy.write_text(LOCAL + "    shadow: {candidates: [new], max_usd_per_day: 1}")
    ran = understudy("check")
    assert (ran.code, "error: books: new cannot be shadowed" in ran.out) == (3, True)
