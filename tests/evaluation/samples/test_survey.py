import json
import time
from pathlib import Path
from random import Random

import pytest

from tests.support import logs
from tests.support.shadow import keep_records, record
from understudy.evaluation.samples.sites import (
    SiteRecordPicker,
    request_kind,
    sentence_hashes,
    site_record_of,
)
from understudy.evaluation.samples.survey import keep_site_records
from understudy.policies.config.policy import load_policy
from understudy.policies.matching import RouteTable
from understudy.policies.wire import CHAT

MODEL = "google/gemini-3.7-flash"
HOUSE = "You work for the bookshop. Be polite to everyone."
SCHEMA = {"type": "json_schema", "json_schema": {"name": "order: #1", "schema": {}}}
NAMES = ["Maria Garcia", "Wei Chen", "John Smith", "Priya Patel", "Omar Hassan", "Anna Berg"]


def calls(n):
    """Eight call sites that share a model id, and most of them an opening."""
    return [
        (f"{HOUSE} Help {NAMES[n % 6]} to find a book. Today is 2026-05-{n + 1}.", {}),
        (f"{HOUSE} Write a blurb.", {}),
        (f"{HOUSE} Write a blurb. Make it suit small children.", {}),
        (f"{HOUSE} Translate the review into French.", {}),
        (f"{HOUSE} Translate the review into German.", {}),
        (HOUSE, {"tools": logs.TOOLS}),
        ("Fill in the form: 'yes' # or \x1b[31mno", {"response_format": SCHEMA}),
        ("", {}),
    ]


def request(n, system, fields):
    turns = [{"role": "system", "content": system}] * bool(system)
    return {"model": MODEL, "messages": [*turns, {"role": "user", "content": f"No. {n}"}], **fields}


def test_the_printed_routes_give_each_call_site_its_own_and_take_only_its_rows(understudy):
    understudy("init")
    rows = [
        request(n, *call) | {"response": "Done", "cost": 0.001 * (1 + 8 * (at == 1))}
        for n in range(16)
        for at, call in enumerate(calls(n))
    ]
    understudy("samples", "import", "default", logs.write_jsonl(Path("log.jsonl"), rows))

    [survey] = json.loads(understudy("sites", "--json").out)["surveys"]
    printed = understudy("sites", "default").out
    with Path("understudy.yaml").open("a") as policy:
        policy.write(printed.partition("in understudy.yaml:\n")[2])

    assert [site["share"] for site in survey["sites"]] == [0.125] * 8
    assert max(site["cost_share"] for site in survey["sites"]) == pytest.approx(9 / 16)
    assert "\x1b" not in printed
    table = RouteTable(load_policy(Path("understudy.yaml")), sentence_hashes)
    routes = [[table.find(MODEL, CHAT, request(n, *it)) for it in calls(n)] for n in (1, 20)]
    assert routes[0] == routes[1]
    assert (len(set(routes[0])), routes[0][-1]) == (8, "default")
    assert json.loads(understudy("sites", "--json").out)["routes"] == {}
    again = json.loads(understudy("samples", "import", routes[0][1], "log.jsonl", "--json").out)
    assert (again["kept"], again["skipped"]["other_route"]["rows"]) == (16, 112)


def test_a_live_routes_samples_lend_their_words_and_add_no_call_site(understudy, sqlite_store):
    understudy("init")
    said = ["You are Maria Garcia, the concierge. Suggest a gift.", "Write a blurb for it."]
    bodies = [request(n, system, {}) for n in range(20) for system in said]
    now, policy = time.time(), load_policy(Path("understudy.yaml"))
    keep_records(sqlite_store, [record(it, route="default") for it in bodies], policy)
    keep_site_records(
        sqlite_store, [site_record_of(CHAT, it, now, "default", MODEL, 10) for it in bodies]
    )

    found = json.loads(understudy("sites", "--json").out)

    assert [(it["requests"], len(it["sites"])) for it in found["surveys"]] == [(400, 2)]
    in_status = {request_kind(CHAT, body, 0).site for body in bodies}
    assert {site["live_name"] for site in found["surveys"][0]["sites"]} == in_status
    phrases = {route["match"][0]["system_contains"] for route in found["routes"].values()}
    assert len(phrases) == 2
    assert all(any(it in system.lower() for system in said) for it in phrases)


def test_no_match_holds_a_name_that_the_sanitizer_made_up(understudy):
    understudy("init")
    said = ["Maria Garcia wants you to suggest a gift.", "Write a blurb for it."]
    prefixed = {"model": f"openrouter/{MODEL}"}
    bodies = [request(n, system, prefixed) for n in range(4) for system in said]
    understudy("samples", "import", "default", logs.write_jsonl(Path("log.jsonl"), bodies))

    routes = json.loads(understudy("sites", "--json").out)["routes"]

    assert {it["model"] for route in routes.values() for it in route["match"]} == {MODEL}
    assert {route["match"][0]["system_contains"] for route in routes.values()} == {
        "wants you to suggest a gift",
        "write a blurb for it",
    }


def test_few_of_a_busy_routes_requests_are_sighted_and_they_stand_for_all():
    picker = SiteRecordPicker(Random(1))

    weights = [picker.draw("books", n / 2) for n in range(100_000)]

    assert sum(map(bool, weights)) < 4000
    assert sum(weights[:50_000]) == pytest.approx(50_000, rel=0.1)
    assert sum(weights[50_000:]) == pytest.approx(50_000, rel=0.1)
