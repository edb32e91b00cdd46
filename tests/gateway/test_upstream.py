"""The client that replays and suites call models through."""

import pytest

from tests.support.simulator import simulate, wait_until
from understudy.evaluation.calls.models import StreamLimits
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies.config.policy import Policy
from understudy.policies.wire import CHAT

LONG = {"text": "word " * 40, "piece_chars": 20}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("model", "limits", "cause"),
    [
        (LONG | {"piece_ms": 150}, StreamLimits(10_000, 20_000), None),
        (LONG | {"fault": "stall", "midway": True}, StreamLimits(200, 10**7), "timeout"),
        ({"fault": "trickle", "piece_ms": 20}, StreamLimits(10**7, 300), "timeout"),
        ({"fault": "stall"}, StreamLimits(10**7, 10**7), "timeout"),
    ],
    ids=["long but healthy", "idle", "endless", "never begins"],
)
async def test_a_stream_has_the_limits_that_it_would_have_live(model, limits, cause):
    body = {"model": "a/b", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    with simulate({"a/b": model}) as upstream:
        local = {"openrouter": {"base_url": upstream.base_url, "api_key_env": None}}
        async with open_upstreams(Policy(routes={}, upstreams=local)) as models:
            reply = await models.call("openrouter", CHAT, body, timeout_ms=1000, stream=limits)

            assert (reply.answer.failure and reply.answer.failure.cause) == cause
            assert (reply.first_output_ms is None) == (not reply.answer.text)
        wait_until(lambda: upstream.open_calls == 0)


@pytest.mark.anyio
@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
async def test_the_environments_proxy_is_used(monkeypatch, no_proxy):
    body = {"model": "a/b", "messages": [{"role": "user", "content": "Hi"}]}
    with simulate() as upstream, simulate() as proxy:
        monkeypatch.setenv("http_proxy", proxy.base_url.removesuffix("/api/v1"))
        monkeypatch.setenv("no_proxy", no_proxy)
        local = {"openrouter": {"base_url": upstream.base_url, "api_key_env": None}}
        async with open_upstreams(Policy(routes={}, upstreams=local)) as models:
            await models.call("openrouter", CHAT, body, timeout_ms=10_000)

        assert (upstream.total_calls, proxy.total_calls) == ((1, 0) if no_proxy else (0, 1))
