"""The client that replays and suites call models through."""

import os

import httpx
import pytest

from tests.support.simulator import simulate, wait_until
from understudy.evaluation.calls.models import StreamLimits
from understudy.gateway.outbound_proxy import proxy_for
from understudy.gateway.processes.environment import check_environment
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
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


def name_proxies(monkeypatch, variables):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "port"),
    [
        ({"HTTP_PROXY": "localhost:1"}, 1),
        ({"HTTPS_PROXY": "localhost:1"}, None),
        ({"ALL_PROXY": "http://localhost:2"}, 2),
        ({"ALL_PROXY": "socks5://localhost:2", "http_proxy": "localhost:1"}, 1),
        ({"ALL_PROXY": "socks5://localhost:2", "NO_PROXY": "a, *"}, None),
        *(
            ({"ALL_PROXY": "localhost:2", "NO_PROXY": f"fe80::/10, {entry}"}, port)
            for port, entries in (
                (None, ["llm.lab.test:8000", "LAB.test", ".lab.test", "http://llm.lab.test"]),
                (2, ["llm.lab.test:80", "b.test", ".llm.lab.test", "https://llm.lab.test", ""]),
            )
            for entry in entries
        ),
    ],
)
def test_proxies_are_read_as_the_sdks_read_them(monkeypatch, variables, port):
    name_proxies(monkeypatch, variables)

    proxy = proxy_for(httpx.URL("http://llm.lab.test:8000/v1"))

    assert (proxy and proxy.url.port) == port


def test_a_socks_proxy_is_refused_at_the_start(monkeypatch):
    name_proxies(monkeypatch, {"ALL_PROXY": "socks5://me:hunter2@localhost:1"})
    local = {"openrouter": {"base_url": "http://127.0.0.1/v1", "api_key_env": None}}

    with pytest.raises(ConfigError, match=r"^ALL_PROXY .* SOCKS .* NO_PROXY") as raised:
        check_environment(Policy(routes={}, upstreams=local))
    assert "hunter2" not in str(raised.value)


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
