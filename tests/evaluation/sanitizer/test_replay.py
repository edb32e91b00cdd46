"""A sanitized request is replayed on real models, so it must stay valid and mean the same."""

import copy
import json
import random

import jsonschema_rs
import pytest

from tests.support.sanitizer_set import read_texts, unmarked
from understudy.evaluation.sanitizer import Sanitizer

sanitize = Sanitizer().sanitize

SAID = "My name is Ada Okafor, write to ada@okafor.org"
CLEAN = "My name is Avery Ellison, write to person1@example.com"
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "Full name"},
        "email": {"type": "string", "format": "email"},
        "password": {"type": "string", "minLength": 8, "pattern": "^[ -~]+$"},
        "phone": {"type": "integer", "maximum": 9999999999},
    },
    "required": ["name", "email", "password", "phone"],
    "additionalProperties": False,
}
ARGUMENTS = {
    "name": "Ada Okafor",
    "email": "ada@okafor.org",
    "password": "password",
    "phone": 4158672231,
}
CLEAN_ARGUMENTS = {
    "name": "Avery Ellison",
    "email": "person1@example.com",
    "password": "example-secret-1",
    "phone": 2025550100,
}
CALL_ID = "call_4539148803436467"


def chat(text, arguments):
    function = {"name": "Ada", "arguments": json.dumps(arguments)}
    return {
        "model": "vendor/ada-4539148803436467",
        "seed": 4158672231,
        "messages": [
            {"role": "user", "content": text},
            {"role": "assistant", "tool_calls": [{"id": CALL_ID, "function": function}]},
            {"role": "tool", "tool_call_id": CALL_ID, "content": text},
        ],
        "tools": [{"type": "function", "function": {"name": "Ada", "parameters": SCHEMA}}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
    }


def responses(text, arguments):
    call = {"type": "function_call", "call_id": CALL_ID, "name": "Ada"}
    return {
        "instructions": text,
        "input": [
            {**call, "arguments": json.dumps(arguments)},
            {"type": "function_call_output", "call_id": CALL_ID, "output": text},
        ],
        "tools": [{"type": "function", "name": "Ada", "parameters": SCHEMA}],
        "metadata": {"id": text},
    }


def messages(text, arguments):
    result = {"type": "tool_result", "tool_use_id": CALL_ID, "content": text}
    use = {"type": "tool_use", "id": CALL_ID, "name": "Ada", "input": arguments}
    return {
        "system": [{"type": "text", "text": text}],
        "messages": [
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result]},
        ],
        "tools": [{"name": "Ada", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "Ada"},
    }


@pytest.mark.parametrize("request_of", [chat, responses, messages])
def test_content_is_replaced_and_structure_is_not(request_of):
    def sample(text, arguments):
        calls = [{"name": "Ada", "arguments": json.dumps(arguments)}]
        answer = {"text": text, "reasoning": text, "refusal": None, "tool_calls": calls}
        return {"request": request_of(text, arguments), "answer": answer, "error": text}

    original = sample(SAID, ARGUMENTS)
    untouched = copy.deepcopy(original)

    assert sanitize(original) == sample(CLEAN, CLEAN_ARGUMENTS)
    assert original == untouched
    assert jsonschema_rs.is_valid(SCHEMA, CLEAN_ARGUMENTS)


def test_values_that_spell_the_apis_own_words_leave_them_alone():
    request = {"max_tokens": 100, "messages": [{"role": "user", "content": "Max, user, 100"}]}

    clean = sanitize({"request": request}, ["Max", "user", "100", "content"])["request"]

    assert clean["max_tokens"] == 100
    assert clean["messages"] == [{"role": "user", "content": "Avery, example-value-1, 902"}]


def test_redact_keys_spare_tool_names_and_schemas():
    clean = Sanitizer(redact_keys=["name", "id", "type"]).sanitize({"request": chat("Hi", {})})

    assert clean == {"request": chat("Hi", {})}


def test_values_in_a_schema_go_and_it_still_fits_the_answer():
    schema = {
        "properties": {"to": {"enum": ["ada@okafor.org"], "description": "Not bo@okafor.org"}},
        "required": ["to"],
    }
    answer = {"text": '{"to": "ada@okafor.org"}'}

    clean = sanitize({"request": {"text": {"format": {"schema": schema}}}, "answer": answer})

    assert "okafor" not in json.dumps(clean)
    schema = clean["request"]["text"]["format"]["schema"]
    assert jsonschema_rs.is_valid(schema, json.loads(clean["answer"]["text"]))


def test_a_participants_name_goes_but_stays_a_valid_name():
    clean = sanitize({"messages": [{"role": "user", "name": "Ada_Okafor", "content": "Okafor"}]})

    assert clean["messages"] == [{"role": "user", "name": "Avery_Ellison", "content": "Ellison"}]


@pytest.mark.parametrize("depth", [1, 2, 5, 11])
def test_json_nested_in_strings_stays_valid(depth):
    value = {"tenantName": "Zoë Okafor", "note": 'say "hi"\nada@okafor.org\\'}
    for _ in range(depth):
        value = {"inner": json.dumps(value)}

    clean = sanitize(value)

    for _ in range(depth):
        clean = json.loads(clean["inner"])
    assert clean == {"tenantName": "Avery Ellison", "note": 'say "hi"\nperson1@example.com\\'}


def test_json_keeps_its_layout_and_its_other_numbers():
    text = 'Result:\n```json\n{ "cvv" :737,\n  "price": 1.50, "big": 1e400, "e": "\\u00e9" }\n```'

    assert sanitize(text) == text.replace("737", "901")


def test_json_cut_short_anywhere_hides_nothing_that_is_complete():
    text = json.dumps({"a": json.dumps({"ownerName": "Okafor", "b": "é\nada@lagos.org é"})})

    for length in range(len(text)):
        clean = sanitize(text[:length])
        assert "Okafor" not in clean and "ada@lagos.org" not in clean


def test_keys_that_share_a_stand_in_stay_apart():
    clean = sanitize({"ada@okafor.org": 1, "ADA@okafor.org": 2})

    assert clean == {"person1@example.com": 1, "person1@example.com (1)": 2}


def shape(value):
    if isinstance(value, dict):
        return {index: shape(item) for index, item in enumerate(value.values())}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


def test_any_json_keeps_its_shape_even_under_greedy_patterns():
    rng = random.Random(4)
    texts = [unmarked(text) for text in read_texts("tuning")]
    noise = ['"', "\\", "\n", "\0", "\ud83d", "🙂", "%", "{", '["', "\\u00", "\u200b", ":", " "]
    keys = ["password", "phone", "name", "tenantName", "address", "value", "ssn", "x", "zip"]

    def make(depth):
        match rng.randrange(6 if depth else 3):
            case 0:
                return rng.choice([4158672231, -4158672231.5, 1e22, 7, 0, None, True, ""])
            case 1 | 2:
                return "".join(rng.choice(rng.choice([texts, noise])) for _ in range(3))
            case 3:
                return [make(depth - 1) for _ in range(3)]
        return {key: make(depth - 1) for key in rng.sample(keys, 3)}

    greedy = Sanitizer(redact_keys=["x"], redact_patterns=[r'a.{0,9}"', r"\\.", "7"])
    for _ in range(40):
        value = {"x": make(1), "y": make(3)}
        assert shape(greedy.sanitize(value)) == shape(value)
        written = json.dumps(value, ensure_ascii=rng.random() < 0.5)
        clean = json.loads(
            sanitize(written), object_pairs_hook=lambda pairs: dict(enumerate(pairs))
        )
        assert len(clean) == 2
        assert len(json.loads(greedy.sanitize(written))) == 2


def test_a_template_in_a_prompt_keeps_its_instructions():
    text = 'Reply as {"password": "string or null", "street": "street and number"}'

    assert sanitize(text) == text


def test_a_famous_author_stays_but_a_private_one_goes():
    def author(first, last):
        return {"author": {"first_name": first, "last_name": last}}

    assert sanitize(author("Jane", "Austen")) == author("Jane", "Austen")
    assert sanitize(author("Jane", "Okafor")) == author("Avery", "Ellison")
