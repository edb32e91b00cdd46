"""What a stall costs a plain request, on real answer lengths and latencies, in real time."""

import asyncio
import json
import logging
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp

from tests.bench.processes import BenchError
from tests.bench.session import compared
from tests.bench.targets import PORTKEY, TENSORZERO, US, started, with_portkey_fallback
from tests.support.simulator import simulate
from tests.support.workloads import ASSEMBLED, Workload

_PER_S, _STALLS = 25, 0.03
# Peers time out as early as this share of extra calls allows, or ours if that is more.
_PEERS_EXTRA_CALLS = 0.07
_ANSWER = {"id": "g", "object": "chat.completion", "created": 1, "model": "m"} | {
    "choices": [
        {"index": 0, "message": {"role": "assistant", "content": "word"}, "finish_reason": "stop"}
    ],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
}


def stall(session):
    requests = 300 if session.is_quick else 1500
    # The simulator's server would report each call that a gateway closes.
    logging.getLogger("uvicorn.error").disabled = True
    load = Workload(ASSEMBLED, requests, _PER_S, stalls=_STALLS)
    plain = {"split": {}, "override": {}, "answer": {}, "hedge_after_ms": "p95"}
    with simulate(load.models) as upstream, session.ours(upstream, **plain | load.route) as ours:
        # It learns its hedge time, as the peers are given their timeouts.
        _send(Workload(ASSEMBLED, 150, _PER_S, stalls=_STALLS), ours, upstream)
        results = {US: _send(load, ours, upstream)}
    allowed = round(requests * max(_PEERS_EXTRA_CALLS, results[US][1] / 100))
    takes_s = sorted(float("inf") if job.stalls else job.takes_s for job in load.jobs)
    if session.has_peers:
        results |= _time_peers(session, requests, takes_s[-allowed] * 1000)
    peers = (TENSORZERO, PORTKEY)
    for work, is_midway in ("before its first token", False), ("in mid-answer", True):
        yield compared(
            f"A plain request that stalls {work}, median",
            {
                name: statistics.median(
                    j.took_s for j in jobs if j.stalls and j.is_midway == is_midway
                )
                for name, (jobs, _) in results.items()
            },
            "{:.1f} s",
            "" if is_midway else "a third of the best peer's",
            None if is_midway else dict.fromkeys(peers, lambda us, peer: us <= peer / 3),
        )
    extra = {name: percent for name, (_, percent) in results.items()}
    needs = dict.fromkeys(peers, lambda us, peer: us <= peer)
    yield compared("… extra calls", extra, "{:.1f}%", "no more than theirs", needs)


def _time_peers(session, requests, timeout_ms):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        runs = {}
        for name in TENSORZERO, PORTKEY:
            load = Workload(ASSEMBLED, requests, _PER_S, stalls=_STALLS)
            upstream = stack.enter_context(simulate(_with_late_headers(load.models)))
            models = load.primary, load.fallback
            settings = {"models": models, "timeout_ms": timeout_ms} if name == TENSORZERO else {}
            peer = stack.enter_context(started(name, session.scratch, upstream, **settings))
            if name == PORTKEY:
                peer = with_portkey_fallback(peer, upstream, timeout_ms, models)
            runs[name] = pool.submit(_send, load, peer, upstream)
        return {name: run.result() for name, run in runs.items()}


def _with_late_headers(models):
    """OpenRouter sends its 200 at once, after which a timeout on the headers could never fire."""

    def late(rule):
        pauses = -(-len(rule["text"]) // rule["piece_chars"]) - 1
        answer = {"latency_ms": rule["latency_ms"] + pauses * rule["piece_ms"]}
        answer["raw"] = {"body": json.dumps(_ANSWER)}
        return {"when": rule["when"]} | ({"fault": "silence"} if "fault" in rule else answer)

    return {model: {"rules": list(map(late, spec["rules"]))} for model, spec in models.items()}


def _send(load, target, upstream):
    """The jobs as they went, and the percentage of extra calls."""

    async def send_all():
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(headers=target.headers, connector=connector) as http:

            async def ask(**fields):
                body = {"model": target.model, **fields}
                async with http.post(f"{target.base_url}/chat/completions", json=body) as reply:
                    if '"stop"' not in (text := await reply.text()) or reply.status != 200:
                        raise BenchError(f"{target.name} answered {reply.status}: {text[:200]}")

            await load.send(ask)

    before = upstream.total_calls
    asyncio.run(send_all())
    return load.jobs, 100 * (upstream.total_calls - before) / len(load.jobs) - 100
