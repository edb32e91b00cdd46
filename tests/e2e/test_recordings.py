"""Real OpenRouter replies are classified as their index says, however their bytes are split."""

import csv
import random

import pytest

from tests.support.simulator import wait_until
from understudy.policies.answers import classify
from understudy.policies.wire import FORMATS
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader

OUTCOMES = {
    "text": "ok",
    "tool call": "ok",
    "refusal": "refused",
    "reasoning only": "empty",
    "empty": "empty",
    "error": "error",
}
WIRES = {wire.path: wire for wire in FORMATS.values()}


@pytest.fixture(scope="module")
def recordings(shared_data):
    folder = shared_data / "recorded"
    with (folder / "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if row["endpoint"] in WIRES]
    assert len(rows) >= 26
    return [row | {"path": folder / row["file"]} for row in rows]


@pytest.mark.parametrize("write_bytes", [None, 7, 501])
def test_each_is_classified_and_a_winner_arrives_unchanged(
    gateway, upstream, recordings, write_bytes
):
    for row in recordings:
        raw = {"file": str(row["path"]), "status": int(row["status"]), "write_bytes": write_bytes}
        upstream.set_model("a/first", {"raw": raw | {"content_type": row["content_type"]}})
        turns = {WIRES[row["endpoint"]].turns_key: [{"role": "user", "content": "Hi"}]}
        request = {"model": "alone", "stream": row["file"].endswith(".sse"), **turns}

        reply = gateway.http.post(row["endpoint"], json=request)

        line = log_line(gateway, reply.headers["x-understudy-request-id"])
        assert line["attempts"][0]["outcome"] == OUTCOMES[row["contains"]], row["file"]
        if row["contains"] == "error":
            assert reply.status_code >= 400 and reply.json()["error"]["message"], row["file"]
        else:
            assert reply.content == row["path"].read_bytes(), row["file"]


def log_line(gateway, request_id):
    def found():
        return [line for line in gateway.logs("request") if line["id"] == request_id]

    wait_until(found)
    return found()[0]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_streams_read_the_same_at_any_split(recordings, newline):
    chance = random.Random(0)
    for row in (row for row in recordings if row["file"].endswith(".sse")):
        stream = row["path"].read_bytes().replace(b"\n", newline)
        readings = []
        for largest in (len(stream), 1, 2, 3, 50, 700):
            draft, position, passed = Draft(), 0, b""
            reader = EventReader(WIRES[row["endpoint"]], draft, 2**20)
            while position < len(stream) and not draft.failure:
                step = chance.randint(1, largest)
                passed += reader.feed(stream[position : position + step])
                position += step
            readings.append((passed + (b"" if draft.failure else reader.end()), draft.answer()))

        assert all(reading == readings[0] for reading in readings), row["file"]
        outcome = classify(readings[0][1], wants_json=False, requires=None)
        assert outcome == OUTCOMES[row["contains"]], row["file"]


def test_a_byok_call_costs_what_the_provider_charged(gateway, upstream, recordings):
    (row,) = (row for row in recordings if "byok" in row["file"])
    upstream.set_model("a/first", {"raw": {"file": str(row["path"])}})

    reply = gateway.chat("alone")

    assert log_line(gateway, reply.headers["x-understudy-request-id"])["cost_usd"] == 0.0003253
