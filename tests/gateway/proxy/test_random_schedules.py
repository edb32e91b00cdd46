"""Whatever the delays, faults and disconnects, the race keeps its promises."""

import asyncio
import json
import random
from collections import Counter

import pytest

from understudy.gateway.telemetry.series import Totals, as_prometheus

MODELS = {"a/first": "Alpha", "b/second": "Bravo", "c/third": "Charlie"}
FAULTS = [
    *({"fault": name} for name in ("blank", "reasoning_only", "stall", "silence", "cut", "drop")),
    *({"fault": name, "midway": True} for name in ("stall", "drop")),
    *({"error": status} for status in (400, 401, 404, 408, 429, 500, 503, 504)),
    *({"error": {"status": status, "inside_200": True}} for status in (502, 504)),
    {"fault": "trickle"},
    {"error": 502, "midway": True},
    {"error": {"status": 429, "retry_after_s": 1}},
    {"refusal": "No."},
    {"json": {"books": []}},
    {"text": "not JSON"},
]
# Few distinct times, so that things often happen in the same instant.
DELAYS_MS = [0, 0, 50, 500, 1000, 1500, 2000, 3000, 6000]
LENGTHS = [{}, {}, {"piece_chars": 2}, {"reasoning": "hmm " * 12}, {"reasoning": "hmm " * 90}]


def counted(name):
    return sum(
        sample.value
        for family in as_prometheus(Totals().read())
        for sample in family.samples
        if sample.name == f"understudy_{name}_total"
    )


def random_model(word, chance):
    script = [
        {"latency_ms": chance.choice(DELAYS_MS), "piece_ms": chance.choice([0, 100, 500])}
        | chance.choice(LENGTHS)
        | (chance.choice(FAULTS) if chance.random() < 0.6 else {})
        for _ in range(60)
    ]
    return {"json": {"books": [word] * 3}, "piece_chars": 24, "script": script}


def random_settings(chance):
    return {
        "hedge_after_ms": chance.choice(["off", 0, 500, 1000, "p95", "p95", "p95", "p95"]),
        "learned_ms": chance.choice([{}, dict.fromkeys(MODELS, (500, 1500))]),
        "hedge_waste_percent": chance.choice([0, 10]),
        "attempt_timeout_ms": chance.choice([None, 2000]),
        "deadline_ms": chance.choice([3000, 8000]),
        "stream_idle_ms": 2000,
        "stream_max_ms": 6000,
        "stream_commit": chance.choice(["output", "reasoning", "complete"]),
        "keep_alive_ms": chance.choice([None, 500]),
        "split": chance.choice([{}, {"c/third": 50}]),
        "breaker": {"failures": chance.choice([2, 5]), "cooldown_ms": 2000},
        "answer": {
            "requires": chance.choice([None, "books"]),
            "on_empty": chance.choice(["auto", "fallback", "return"]),
        },
    }


@pytest.mark.parametrize("seed", range(60))
def test_the_race_keeps_its_promises(gateway, seed):
    chance = random.Random(seed)
    settings = random_settings(chance)
    served = gateway(*(random_model(word, chance) for word in MODELS.values()), **settings)
    before = {name: counted(name) for name in ("requests", "attempts", "rejected")}

    async def caller(number):
        request = {
            "path": chance.choice(["/chat/completions", "/responses", "/messages"]),
            "stream": chance.random() < 0.5,
            "leave_ms": chance.choice(DELAYS_MS[2:]) if chance.random() < 0.25 else None,
        }
        await asyncio.sleep(chance.choice(DELAYS_MS) / 200)
        return request, await served.asking(user=str(number), **request)

    async def everyone():
        return await asyncio.gather(*map(caller, range(25)))

    results = served.run(everyone())

    records = {record.user: record for record in served.records}
    for number, (request, got) in enumerate(results):
        record = records[str(number)]
        assert got.is_complete or request["leave_ms"]
        assert got.took_ms <= settings["deadline_ms"] + 6000
        assert sum(model.encode() in got.body for model in MODELS) <= 1
        assert sum(word.encode() in got.body for word in MODELS.values()) <= 1
        if got.is_complete and not request["stream"]:
            json.loads(got.body)
        check_attempts(record, got)
        sent = [link.body["model"] for link in served.links() if link.body["user"] == str(number)]
        assert sent == [attempt.model for attempt in record.attempts]
    assert counted("requests") - before["requests"] == len(records) == 25
    assert counted("attempts") - before["attempts"] == len(served.links())
    assert counted("rejected") == before["rejected"]


def check_attempts(record, got):
    attempts = record.attempts
    assert max(Counter(attempt.variant for attempt in attempts).values()) <= 2
    for position, attempt in enumerate(attempts):
        if any(later.variant == attempt.variant for later in attempts[position + 1 :]):
            assert (attempt.outcome, attempt.cause) == ("error", "transient")
    winners = [attempt.variant for attempt in attempts if attempt.outcome == "ok"]
    if got.is_complete:
        assert winners == ([record.served_by] if record.outcome == "ok" else [])


@pytest.mark.parametrize("seed", range(10))
def test_whatever_its_length_a_stream_that_keeps_reasoning_is_never_hedged(gateway, seed):
    chance = random.Random(seed)
    script = [
        {"latency_ms": chance.choice([0, 450]), "piece_ms": chance.choice([0, 100, 450])}
        | {
            "reasoning": "hmm " * chance.choice([1, 10, 100]),
            "text": "Yes " * chance.randint(1, 40),
        }
        | ({"fault": "stall"} if chance.random() < 0.2 else {})
        for _ in range(12)
    ]
    served = gateway(
        {"script": script},
        hedge_after_ms="p95",
        learned_ms={"a/first": 500},
        stream_commit=chance.choice(["output", "reasoning", "complete"]),
    )

    for behaviour in script:
        path = chance.choice(["/chat/completions", "/responses", "/messages"])
        got = served.ask(stream=True, path=path)

        rescued = ["a/first first lost", "b/second hedge ok"]
        assert got.attempts == (rescued if "fault" in behaviour else ["a/first first ok"])
