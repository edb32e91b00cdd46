"""A value found once goes everywhere, and its stand-in gives nothing away."""

import json
import re
import subprocess
import sys

import pytest
from stdnum import iban, luhn

from understudy.evaluation.sanitizer import Sanitizer
from understudy.policies.errors import ConfigError

sanitize = Sanitizer().sanitize


@pytest.mark.parametrize(
    ("found", "mention", "expected"),
    [
        (
            "My name is José Okafor",
            "Mr OKAFOR's file, jose_okafor",
            "Mr ELLISON's file, avery_ellison",
        ),
        ("My name is Ada Okafor", "/users/AdaOkafor", "/users/AveryEllison"),
        ("My name is Will Long", "Will will wait a long time", "Avery will wait a long time"),
        ("My name is Justin", "Just in time", "Just in time"),
        (f"password: {3**300:x}", f"try {3**300:x}", "try example-secret-1"),
        ("My name is Ann", "Annual planning", "Annual planning"),
        ("My name is Nancy", r"C:\Users\nancy\tax.pdf", r"C:\Users\avery\tax.pdf"),
        ("我叫王小明,你好", "小明你好", "Avery你好"),
        ("+44 7700 900461", "id 07700900461", "id +12025550100"),
        ("call 07700 900461", "wa.me/447700900461", "wa.me/202-555-0100"),
        ("415-867-2231 ext. 214", "415-867-2231", "202-555-0100"),
        ("4539 1488 0343 6467", "ref 4539148803436467", "ref 4000 0000 0000 0010"),
        ("password: hunter2!x", "try hunter2!x.", "try example-secret-1."),
        ('{"authorization": "Bearer 9fK2mQ8xL4pZ"}', "9fK2mQ8xL4pZ", "example-secret-2"),
        ("pg://a:t0psecret@db.test", "pg://b:t0psecret@db.test", "pg://b:example-secret-1@db.test"),
        ("10.4.0.1", "10401 and 10.4.0.15x", "10401 and 192.0.2.2x"),
        ("PIN 4821", "48.21 or 148210 or 4821", "48.21 or 148210 or 9001"),
        ("ada@okafor.org", r"to\nada\u0040okafor.org\t", r"to\nperson1@example.com\t"),
        ("ada@okafor.org", "ada@oka\u200bfor.org", "person1@example.com"),
        ("https://a.test/?email=ada@okafor.org", "ADA@OKAFOR.ORG", "person1@example.com"),
    ],
)
def test_every_mention_gets_the_same_stand_in(found, mention, expected):
    assert sanitize([found, mention])[1] == expected


def test_a_value_that_only_the_answer_gives_away_goes_from_the_request():
    sample = {"request": {"input": "Okafor owes rent"}, "answer": {"text": '{"surname":"Okafor"}'}}

    assert sanitize(sample)["request"] == {"input": "Avery owes rent"}


def test_stand_ins_do_not_depend_on_the_values():
    first = "I'm Ada Okafor, ada@okafor.org, +44 7700 900461, 536-22-8174, 48 Larkspur Lane"
    second = "I'm Bo Lindqvist, bo@telia.se, +46 70 123 45 67, 219-09-9999, 7 Mill Road"

    assert sanitize(first) == sanitize(second) == sanitize(first)


def test_a_stand_in_is_never_a_name_already_in_the_sample():
    assert sanitize("My name is Avery, of Ellison Ltd") == "My name is Rowan, of Ellison Ltd"


def test_stand_ins_pass_the_checks_that_the_originals_pass():
    card, account = sanitize(["4539148803436467", "DE89370400440532013000"])

    assert luhn.is_valid(card) and card != "4539148803436467"
    assert iban.is_valid(account) and account.startswith("GB")


def test_many_values_each_get_a_stand_in_of_their_own():
    letters = str.maketrans("0123456789", "bcdfghjklm")
    people = [
        {
            "surname": f"Q{n}".translate(letters),
            "tel": f"+1415867{n:04}",
            "ip": f"10.{n % 250}.1.{n // 250}",
        }
        for n in range(1200)
    ]

    clean = sanitize(people)

    for key in ("surname", "tel", "ip"):
        stand_ins = {person[key] for person in clean}
        assert len(stand_ins) == 1200
        assert stand_ins.isdisjoint(person[key] for person in people)


@pytest.mark.parametrize(
    ("known", "text", "expected"),
    [
        ("ada okafor", "Ask Okafor or Ada", "Ask Avery or Ellison"),
        ("ZX-99812", "zx 99812", "example-value-1"),
        ("+447700900461", "ref 07700 900461", "ref +12025550100"),
        ("acct_8f3k2", "xacct_8f3k2y", "xexample-value-1y"),
        ("Harry Potter", "Harry Potter", "Avery Ellison"),
        ("12345678", "ref 0012345678", "ref 0090000001"),
        (" ", "nothing here", "nothing here"),
    ],
)
def test_known_values(known, text, expected):
    assert sanitize(text, [known]) == expected


def test_redact_keys_cover_any_spelling_and_all_that_is_inside():
    record = {"memberNo": 88123, "Diagnosis": {"notes": ["mild asthma"]}, "seen": "mild asthma"}

    clean = Sanitizer(redact_keys=["member_no", "diagnosis"]).sanitize(json.dumps(record))

    assert json.loads(clean) == {
        "memberNo": 90001,
        "Diagnosis": {"notes": ["example-value-2"]},
        "seen": "example-value-2",
    }


def test_redact_keys_cover_labels_in_text_that_is_not_quite_json():
    clean = Sanitizer(redact_keys=["member_no"]).sanitize(
        "{'member_no': 'K-77', 'a': 1} memberNo=Z9x"
    )

    assert clean == "{'member_no': 'example-value-1', 'a': 1} memberNo=example-value-2"


def test_patterns_remove_and_keep_but_never_keep_a_known_value():
    sanitizer = Sanitizer(redact_patterns=[r"EMP-\d+", "z*"], keep_patterns=[r"\w+@acme\.com"])

    clean = sanitizer.sanitize("EMP-12 help@acme.com bo@acme.com bo@b.org", ["bo@acme.com"])

    assert clean == "example-value-1 help@acme.com person1@example.com person2@example.com"


def test_a_bad_pattern_is_named():
    with pytest.raises(ConfigError, match=re.escape("sample.keep_patterns: '(?=a)' is not")):
        Sanitizer(keep_patterns=["(?=a)"])


def test_it_imports_nothing_heavy():
    code = f"import sys, {Sanitizer.__module__} as s; s.Sanitizer().sanitize('a')"
    code += "; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"numpy", "pydantic", "sqlalchemy", "torch"}.isdisjoint(modules)


@pytest.mark.parametrize("count", [3, 300])
def test_a_mention_is_found_however_many_values_there_are(count):
    names = [f"Q{chr(97 + n // 26)}{chr(97 + n % 26)}zel" for n in range(count)]
    note = f"é saw{names[0]}Today, then ({names[-1].upper()}) and {names[1].replace('e', 'é')}"

    clean = Sanitizer().sanitize({"people": [{"surname": name} for name in names], "note": note})

    first, second, *_, last = (person["surname"] for person in clean["people"])
    assert clean["note"] == f"é saw{first}Today, then ({last.upper()}) and {second}"
