"""What `limits` admits is what a worker holds, and only while it is open."""

import asyncio
import gc
from random import Random

import pytest

from understudy.gateway.proxy.admission import Load, LoadShare
from understudy.gateway.proxy.caller import Rejection
from understudy.gateway.proxy.routed import RoutedRequest
from understudy.policies.config.policy import Limits

SLOW = {"latency_ms": 600_000}


@pytest.mark.parametrize(
    ("first", "second", "leave_ms"),
    [(SLOW, {}, None), ({"error": 500}, {}, None), (SLOW, SLOW, None), (SLOW, SLOW, 5000)],
    ids=["hedged", "retried", "timed out", "left"],
)
def test_a_request_is_freed_without_waiting_for_a_collection(
    gateway, stream, first, second, leave_ms
):
    def alive():
        return sum(type(each) is RoutedRequest for each in gc.get_objects(generation=0))

    served = gateway(first, second, deadline_ms=10_000)
    gc.disable()
    try:
        before = alive()
        served.ask(stream=stream, leave_ms=leave_ms)
        served.sleep(1)
        assert alive() == before
    finally:
        gc.enable()


def test_json_of_many_small_values_counts_for_more_than_its_length():
    load, limits = Load(), Limits(in_flight_mb=1)
    with LoadShare(load, limits) as text, LoadShare(load, limits) as dense:
        text.allow_for_parsing(b'{"a":"' + b"Well, " * 5000 + b'"}')
        with pytest.raises(Rejection):
            dense.allow_for_parsing(b'{"a":[' + b"{}," * 50_000 + b"1]}")

    with LoadShare(load, limits) as alone:
        alone.allow_for_parsing(b'{"a":[' + b"{}," * 50_000 + b"1]}")
    assert load.body_bytes == 0


def test_held_replies_share_a_limit_that_spares_small_ones(gateway):
    long = {"text": Random(0).randbytes(150_000).hex(), "piece_chars": 10_000, "piece_ms": 1}
    small = {"when": "Brief", "text": "Yes"}
    limits = {"in_flight_mb": 2, "response_mb": 1}
    served = gateway(
        long | {"rules": [small]}, fallback=[], stream_commit="complete", limits=limits
    )

    async def at_once():
        brief = [{"role": "user", "content": "Brief"}]
        asking = [served.asking(stream=True) for _ in range(12)]
        return await asyncio.gather(*asking, served.asking(stream=True, messages=brief))

    *large, brief = served.run(at_once())

    assert {it.status for it in large} == {200, 503} and brief.status == 200
    assert all(it.headers["x-should-retry"] == "true" for it in large if it.status == 503)
    assert served.serving.load.reply_bytes == 0
    assert served.ask().status == 200


def test_long_thoughts_take_little_of_that_limit_and_arrive_whole(gateway):
    thinker = {"reasoning": "hmm " * 1000, "text": "Yes", "piece_chars": 4, "piece_ms": 1}
    served = gateway(thinker, fallback=[], limits={"in_flight_mb": 1, "response_mb": 0.5})

    async def at_once():
        return await asyncio.gather(*[served.asking(stream=True) for _ in range(6)])

    asked = served.run(at_once())

    assert sum(len(got.body) for got in asked) > 2**20
    assert {(got.status, got.body.count(b'"reasoning":"hmm "')) for got in asked} == {(200, 1000)}
