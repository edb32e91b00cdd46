"""An upstream that resets its idle connections on their next use."""

import asyncio
import socket
import struct

import pytest

from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies.config.policy import Policy
from understudy.policies.wire import CHAT

BODY = b'{"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}'


@pytest.mark.anyio
@pytest.mark.parametrize("is_abrupt", [True, False], ids=["reset", "closed"])
@pytest.mark.parametrize(
    ("answers_each", "texts", "calls"), [(1, {"Yes"}, 90), (0, {""}, 60)], ids=["stale", "down"]
)
async def test_only_a_reused_connection_gets_a_second_try(is_abrupt, answers_each, texts, calls):
    seen = []

    async def converse(reader, writer):
        for turn in range(2):
            if not await reader.read(2**16):
                break
            seen.append(turn)
            if turn == answers_each:
                if is_abrupt:
                    linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    writer.get_extra_info("socket").setsockopt(*linger)
                break
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY))
        writer.close()

    async with await asyncio.start_server(converse, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/api/v1"
        policy = Policy(routes={}, upstreams={"openrouter": {"base_url": url, "api_key_env": None}})
        async with open_upstreams(policy) as upstreams:

            def call():
                return upstreams.call("openrouter", CHAT, {"model": "a/b"}, timeout_ms=10_000)

            await asyncio.gather(*(call() for _ in range(30)))
            replies = [await call() for _ in range(30)]

    assert ({reply.answer.text for reply in replies}, len(seen)) == (texts, calls)
