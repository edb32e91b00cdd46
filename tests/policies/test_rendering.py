import copy

import pytest

from understudy.policies.config.services import Upstream, VariantSettings
from understudy.policies.routing import Variant
from understudy.policies.wire import CHAT, MESSAGES, RESPONSES
from understudy.policies.wire.rendering import Request, can_serve, render

OPENROUTER = Upstream(base_url="http://127.0.0.1/v1", kind="openrouter")
USER = {"role": "user", "content": "Hi"}
SCHEMA = {"name": "books", "strict": True, "schema": {"type": "object"}}


def sent(body, wire=CHAT, model="b/new", upstream=OPENROUTER, home_lab=None, **variant):
    before = copy.deepcopy(body)
    rendered = render(
        Request(wire, body, "a/old", home_lab), Variant("v", model, **variant), upstream
    )
    assert body == before
    return rendered


def test_the_callers_own_fallbacks_are_removed_and_unknown_fields_kept():
    body = {"model": "a/old", "models": ["x/y"], "fallbacks": [{}], "route": "fallback", "knob": 7}

    assert sent(body) == {"model": "b/new", "knob": 7}


def test_a_number_in_quotes_is_sent_as_a_number_by_the_same_variant():
    text = {"stop": "7", "metadata": {"seed": "7"}}
    params = {"temperature": "0.2", "reasoning": {"max_tokens": "500"}} | text
    variant = VariantSettings(model="b/new", params=params).named("v")

    body = sent({}, params=variant.params)

    assert body == {"model": "b/new", "temperature": 0.2, "reasoning": {"max_tokens": 500}} | text
    assert variant.fingerprint == Variant("v", "b/new", params=params).fingerprint


def test_what_is_no_number_is_refused():
    with pytest.raises(ValueError, match="Write a number"):
        VariantSettings(model="b/new", params={"temperature": "0,2"})


def test_a_preset_keeps_its_settings_but_not_its_model():
    assert sent({"model": "a/old@preset/books"}) == {"model": "b/new", "preset": "books"}


def test_a_provider_pin_holds_only_for_the_model_that_it_was_written_for():
    kept = {"zdr": True, "sort": "price", "ignore": ["slowco"], "only": ["a"]}
    provider = kept | {"order": ["a"], "allow_fallbacks": False, "quantizations": ["fp8"]}

    assert sent({"provider": provider}, model="a/old")["provider"] == provider
    assert sent({"provider": provider})["provider"] == kept


@pytest.mark.parametrize(
    "loosening", [None, {"zdr": False, "data_collection": "allow"}, {"zdr": None}]
)
def test_no_variant_loosens_the_callers_privacy_limits(loosening):
    limits = {"zdr": True, "data_collection": "deny"}

    assert sent({"provider": limits}, params={"provider": loosening})["provider"] == limits


def test_params_replace_remove_and_merge():
    body = {"temperature": 1, "reasoning_effort": "high", "provider": {"sort": "price"}}
    params = {"temperature": None, "reasoning": {"effort": "low"}, "provider": {"only": ["b"]}}

    assert sent(body, params=params) == {
        "model": "b/new",
        "reasoning": {"effort": "low"},
        "provider": {"sort": "price", "only": ["b"]},
    }


@pytest.mark.parametrize(
    ("wire", "body", "expected"),
    [
        (CHAT, {"max_completion_tokens": 9}, {"max_tokens": 50}),
        (RESPONSES, {"max_output_tokens": 9}, {"max_output_tokens": 50}),
        (MESSAGES, {"max_tokens": 9}, {"max_tokens": 50}),
    ],
)
def test_an_output_limit_replaces_the_callers_under_the_formats_own_name(wire, body, expected):
    assert sent(body, wire, params={"max_tokens": 50}) == {"model": "b/new"} | expected


@pytest.mark.parametrize(
    ("wire", "body", "expected"),
    [
        (
            CHAT,
            {"messages": [{"role": "developer", "content": "Old"}, USER]},
            {"messages": [{"role": "system", "content": "New. Old"}, USER]},
        ),
        (
            RESPONSES,
            {"instructions": "Old", "input": "Hi"},
            {"instructions": "New. Old", "input": "Hi"},
        ),
        (
            RESPONSES,
            {"input": [{"role": "system", "content": "Old"}, USER]},
            {"instructions": "New. Old", "input": [USER]},
        ),
        (
            MESSAGES,
            {"system": [{"type": "text", "text": "Old", "cache_control": {"type": "ephemeral"}}]},
            {
                "system": [
                    {"type": "text", "text": "New. Old", "cache_control": {"type": "ephemeral"}}
                ]
            },
        ),
    ],
)
def test_a_prompt_replaces_the_callers_and_can_insert_it(wire, body, expected):
    assert sent(body, wire, system_prompt="New. {{system}}") == {"model": "b/new"} | expected


@pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES])
def test_a_schema_asks_for_json_in_every_format(wire):
    body = sent({}, wire, response_schema=SCHEMA)

    assert wire.wants_json(body) and not wire.wants_json({})
    assert wire.output_format(body)["schema"] == {"type": "object"}


@pytest.mark.parametrize(
    ("model", "is_kept"), [("anthropic/claude", True), ("google/gemini", False)]
)
def test_signed_reasoning_goes_only_to_the_lab_that_signed_it(model, is_kept):
    detail = {"type": "reasoning.text", "signature": "SIGNED", "format": "anthropic-claude-v1"}
    thinking = [{"type": "thinking", "signature": "SIGNED"}, {"type": "tool_use", "id": "toolu_1"}]
    items = [{"type": "reasoning", "encrypted_content": "SIGNED"}, {"call_id": "toolu_1"}]

    for wire, body in (
        (CHAT, {"messages": [{"content": "toolu_1", "reasoning_details": [detail]}]}),
        (MESSAGES, {"messages": [{"role": "assistant", "content": thinking}]}),
        (RESPONSES, {"input": items}),
    ):
        # As after a rollout step, when the conversation is newly assigned to this very lab.
        rendered = str(sent(body, wire, model, home_lab=model.partition("/")[0]))
        assert ("SIGNED" in rendered, "toolu_1" in rendered) == (is_kept, True)


def test_another_upstream_gets_only_what_it_understands():
    upstream = Upstream(base_url="http://127.0.0.1/v1", extra_fields=["top_k"])
    part = {"type": "text", "text": "Hi"}
    turn = {"role": "user", "content": [part | {"cache_control": {}}], "reasoning": "hmm"}

    assert sent({"messages": [turn], "top_k": 1, "plugins": [], "knob": 7}, upstream=upstream) == {
        "model": "b/new",
        "messages": [{"role": "user", "content": [part]}],
        "top_k": 1,
    }


@pytest.mark.parametrize(
    ("wire", "body", "expected"),
    [
        (CHAT, {"provider": {"zdr": False, "data_collection": "deny"}}, True),
        (CHAT, {"provider": {"zdr": True}}, False),
        (CHAT, {"preset": "books"}, False),
        (CHAT, {"plugins": [{"id": "web"}]}, False),
        (CHAT, {"previous_response_id": "resp_1"}, False),
        (MESSAGES, {}, False),
    ],
)
def test_another_upstream_is_skipped_where_it_cannot_honour_the_request(wire, body, expected):
    upstream = Upstream(base_url="http://127.0.0.1/v1", honours="data_collection")

    assert can_serve(Request(wire, body), upstream) == expected


def test_a_fingerprint_is_stable_ignores_the_name_and_covers_the_rest():
    plain = Variant("a", "lab/model")
    others = [
        Variant("a", "lab/other"),
        Variant("a", "lab/model", "elsewhere"),
        Variant("a", "lab/model", params={"temperature": 0}),
        Variant("a", "lab/model", system_prompt="Be brief"),
        Variant("a", "lab/model", response_schema=SCHEMA),
    ]

    assert plain.fingerprint == Variant("b", "lab/model").fingerprint == "ce172631215b1fbe"
    assert len({each.fingerprint for each in [plain, *others]}) == 6


@pytest.mark.parametrize(
    ("model", "origin"),
    [("deepseek/chat", "call_1"), ("openrouter/auto", "tool_1"), ("@preset/books", "toolu_1")],
)
def test_the_assigned_variant_keeps_reasoning_that_may_be_its_own(model, origin):
    blocks = [{"type": "thinking", "signature": "SIGNED"}, {"type": "tool_use", "id": origin}]
    body = {"messages": [{"role": "assistant", "content": blocks}]}

    assert "SIGNED" in str(sent(body, MESSAGES, model, home_lab=Variant("v", model).lab))
    assert "SIGNED" not in str(sent(body, MESSAGES, model, home_lab="another"))


def test_a_variants_provider_does_not_lift_a_presets_privacy_limits():
    body = {"model": "a/old@preset/private"}

    assert "provider" not in sent(body, params={"provider": {"sort": "price"}})
    assert sent(body, params={"provider": {"only": ["azure"]}})["provider"] == {
        "only": ["azure"],
        "zdr": True,
        "data_collection": "deny",
    }
