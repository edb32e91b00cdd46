"""The client that replays and suites call models through."""

import asyncio
import os
import shutil
from contextlib import suppress

import httpx
import pytest

from tests.support.console import tls_proxy
from tests.support.programs import require
from tests.support.simulator import simulate, wait_until
from understudy.evaluation.calls.models import Link, StreamLimits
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


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """The base URL of an upstream that speaks TLS, and its certificate."""
    require(shutil.which("openssl"), "OpenSSL")
    folder = tmp_path_factory.mktemp("tls")
    with (
        simulate() as upstream,
        tls_proxy(folder, upstream.base_url.removesuffix("/api/v1")) as url,
    ):
        yield f"https://localhost:{httpx.URL(url).port}/api/v1", str(folder / "certificate")


async def ask(base_url):
    local = {"openrouter": {"base_url": base_url, "api_key_env": None}}
    body = {"model": "a/b", "messages": [{"role": "user", "content": "Hi"}]}
    async with open_upstreams(Policy(routes={}, upstreams=local)) as models:
        return await models.call("openrouter", CHAT, body, timeout_ms=10_000)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("is_trusted", "host", "is_answered"),
    [(True, "localhost", True), (False, "localhost", False), (True, "127.0.0.1", False)],
)
async def test_only_a_trusted_certificate_for_that_host_is_taken(
    monkeypatch, secure, is_trusted, host, is_answered
):
    base_url, certificate = secure
    name_proxies(monkeypatch, {"SSL_CERT_FILE": certificate} if is_trusted else {})

    reply = await ask(base_url.replace("localhost", host))

    assert (bool(reply.answer.text), reply.link is Link.NEVER_MADE) == (
        is_answered,
        not is_answered,
    )


@pytest.mark.anyio
async def test_tls_goes_through_a_proxy_that_asks_for_a_password(monkeypatch, secure):
    (base_url, certificate), heads = secure, []

    async def relay(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        back, onward = await asyncio.open_connection("127.0.0.1", httpx.URL(base_url).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay(reader, onward), relay(back, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"http://me:a%40b@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        name_proxies(monkeypatch, {"HTTPS_PROXY": address, "SSL_CERT_FILE": certificate})
        reply = await ask(base_url)

    assert reply.answer.text
    assert heads[0].startswith(b"CONNECT localhost:") and b"Basic bWU6YUBi" in heads[0]
