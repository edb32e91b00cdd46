"""Seeded traffic with real answer lengths and latencies, and what a gateway made of it.

Lengths are the output tokens in Azure's LLM inference traces of 2023. The two models are two hosts
of one 70B model on the LLMPerf leaderboard. The first point of each curve, and the last, are ours.
"""

import asyncio
from bisect import bisect
from dataclasses import dataclass
from random import Random

from tests.support.virtual import VirtualGateway

_PERCENTILES = (0, 5, 15, 25, 35, 45, 55, 65, 75, 85, 92, 96, 98, 99.5, 100)
_CHAT_TOKENS = (10, 41, 67, 85, 96, 113, 151, 217, 395, 411, 429, 468, 540, 643, 1000)
_CODE_TOKENS = (3, 6, 7, 9, 10, 12, 14, 18, 24, 39, 65, 105, 171, 359, 700)
_WAIT_PERCENTILES = (0, 50, 90, 95, 99, 100)
_FIRST_TOKEN_MS = (400, 520, 650, 790, 960, 1200), (500, 640, 740, 780, 880, 1000)
_TOKEN_MS = 21, 12
# The fallback is dearer, and in another proportion, so that the winner's bill is a poor estimate.
_PRICES = {"prompt": 0.3, "completion": 2.5}, {"prompt": 1, "completion": 5}


def _draw(percentiles, values, chance):
    at = chance.random() * 100
    above = bisect(percentiles, at)
    part = (at - percentiles[above - 1]) / (percentiles[above] - percentiles[above - 1])
    return values[above - 1] + part * (values[above] - values[above - 1])


def _answer(first_ms, tokens=50, then_ms=0, **more):
    text = {"text": "word" * tokens, "piece_chars": 2 * tokens}
    return text | {"latency_ms": first_ms, "piece_ms": then_ms} | more


def _traced(lengths, slower=1):
    def job(chance):
        tokens = round(_draw(_PERCENTILES, lengths, chance))
        return [
            _answer(_draw(_WAIT_PERCENTILES, waits, chance), tokens, tokens * token_ms * times)
            for waits, token_ms, times in zip(_FIRST_TOKEN_MS, _TOKEN_MS, (slower, 1), strict=True)
        ]

    return job


def _token_by_token(draw_job):
    """Eight tokens to a piece, and half of the stalls come in the middle."""

    def in_pieces(answer):
        pauses = max(1, len(answer["text"]) // 32 - 1)
        chars = -(-len(answer["text"]) // (pauses + 1))
        return answer | {"piece_chars": chars, "piece_ms": answer["piece_ms"] / pauses}

    def job(chance):
        first, second = map(in_pieces, draw_job(chance))
        return first | {"stalls_midway": chance.random() < 0.5}, second

    return job


def _of_any_size(draw_job):
    def job(chance):
        first, second = draw_job(chance)
        return first | {"prompt_chars": round(1000 * 100 ** chance.random())}, second

    return job


def _about(ms, chance):
    return ms * chance.lognormvariate(0, 0.1)


def _mixed(long_share, fallback_ms):
    def job(chance):
        ms, tokens = (2500, 1000) if chance.random() < long_share else (100, 40)
        return [_answer(_about(each, chance), tokens) for each in (ms, min(ms, fallback_ms))]

    return job


def _slow(chance):
    return [_answer(_about(ms, chance)) for ms in (12_000, 1000)]


def _reasoning(chance):
    thinking = {"reasoning": "hmm " * 350, "piece_chars": 40, "text": "Yes"}
    first = _answer(_about(500, chance), then_ms=_about(1000, chance)) | thinking
    return first, _answer(_about(1000, chance), 350)


def _long_prompts(chance):
    if chance.random() >= 0.04:
        return [_answer(_about(500, chance)) for _ in range(2)]
    return _answer(_about(4000, chance), prompt_chars=100_000), _answer(_about(2000, chance))


def _cached(chance):
    if chance.random() >= 0.6:
        return [_answer(_about(ms, chance)) for ms in (2000, 500)]
    body = '{"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}'
    hit = {"body": body, "headers": {"x-openrouter-cache-status": "HIT"}}
    return {"raw": hit, "latency_ms": 20}, _answer(500)


ASSEMBLED = "Chat, with `stream_upstream`"
# Each draws one job, as the primary and the fallback would do it, and says whether it is streamed.
WORKLOADS = {
    "Chat": (_traced(_CHAT_TOKENS), False),
    "Chat, streamed": (_traced(_CHAT_TOKENS), True),
    ASSEMBLED: (_token_by_token(_traced(_CHAT_TOKENS)), False),
    "Chat, prompts of 1 to 100 KB": (_of_any_size(_traced(_CHAT_TOKENS)), False),
    "Code": (_traced(_CODE_TOKENS), False),
    "Chat, 5 times slower": (_traced(_CHAT_TOKENS, slower=5), False),
    "Takes 12 s": (_slow, False),
    "Reasons for 35 s, streamed": (_reasoning, True),
    "15% long, quicker fallback": (_mixed(0.15, 300), False),
    "15% long, equal fallback": (_mixed(0.15, 2500), False),
    "3% long, quicker fallback": (_mixed(0.03, 300), False),
    "4% long prompts, streamed": (_long_prompts, True),
    "60% cache hits": (_cached, False),
}


@dataclass
class Job:
    at_s: float
    # The primary's, had it not stalled.
    takes_s: float
    stalls: bool
    prompt_chars: int
    is_midway: bool = False
    served_by: str | None = None
    took_s: float = 0


@dataclass
class Figures:
    """Percentages. The first two leave out stalls, and what came before the first answer."""

    served: float
    longest_served: float
    extra_calls: float
    # None if nothing was spent on hedging.
    booked: float | None
    stalls: int
    rescued: int
    stall_median_s: float | None


class Workload:
    def __init__(self, name, requests, per_s, *, stalls=0.0, seed=0, lab="a"):
        draw_job, self.streamed = WORKLOADS[name]
        chance = Random(f"{name}/{seed}")
        self.primary, self.fallback = f"{lab}/first", f"{lab}/second"
        self.route = {"primary": self.primary, "fallback": [self.fallback]}
        self.route["stream_upstream"] = name == ASSEMBLED
        self.jobs, rules, at_s = [], ([], []), 0.0
        for number in range(requests):
            first, second = draw_job(chance)
            said = first.get("reasoning", "") + first.get("text", "")
            pauses = -(-len(said) // first.get("piece_chars", 1)) - 1
            stall = {"fault": "stall", "midway": first.pop("stalls_midway", False)}
            takes_s = (first["latency_ms"] + pauses * first.get("piece_ms", 0)) / 1000
            prompt_chars = first.pop("prompt_chars", 200 + number * 370 % 2000)
            job = Job(at_s, takes_s, chance.random() < stalls and "raw" not in first, prompt_chars)
            job.is_midway = stall["midway"]
            self.jobs.append(job)
            when = {"when": f"<{number}>"}
            rules[0].append(first | when | (stall if job.stalls else {}))
            rules[1].append(second | when)
            at_s += chance.expovariate(per_s)
        self.models = {
            model: {"rules": own, "price": price, "pad_ms": 20_000}
            for model, own, price in zip((self.primary, self.fallback), rules, _PRICES, strict=True)
        }

    async def send(self, ask):
        """`ask` takes a request's fields, and returns who served it, or None."""
        now = asyncio.get_running_loop().time

        async def one(number, job):
            await asyncio.sleep(job.at_s)
            text, began = f"<{number}> " + "Say more. " * (job.prompt_chars // 10), now()
            turns = [{"role": "user", "content": text}]
            job.served_by = await ask(messages=turns, stream=self.streamed)
            job.took_s = now() - began

        await asyncio.gather(*(one(*each) for each in enumerate(self.jobs)))

    def figures(self, calls, billed_usd, serving_usd, hedging_usd):
        healthy = [job for job in self.jobs if not job.stalls]
        known_at_s = min(job.at_s + job.takes_s for job in healthy)
        later = sorted((job for job in healthy if job.at_s > known_at_s), key=lambda j: j.takes_s)
        stalled = sorted((job for job in self.jobs if job.stalls), key=lambda job: job.took_s)
        wasted_usd = billed_usd - serving_usd

        def served(jobs):
            return 100 * sum(job.served_by == self.primary for job in jobs) / len(jobs)

        return Figures(
            served(later),
            served(later[-len(later) // 10 :]),
            100 * calls / len(self.jobs) - 100,
            100 * hedging_usd / wasted_usd if wasted_usd > 1e-9 else None,
            len(stalled),
            sum(job.served_by == self.fallback for job in stalled),
            stalled[len(stalled) // 2].took_s if stalled else None,
        )

    def in_virtual_time(self):
        gateway = VirtualGateway(self.models, **self.route)

        async def ask(**fields):
            return (await gateway.asking(**fields)).served_by

        gateway.run(self.send(ask))
        gateway.close()
        attempts = [attempt for record in gateway.records for attempt in record.attempts]
        hedging_usd = sum(each.cost_usd for each in attempts if each.outcome == "lost")
        serving_usd = sum(each.cost_usd for each in attempts) - hedging_usd
        simulator = gateway.simulator
        return self.figures(simulator.total_calls, simulator.billed_usd, serving_usd, hedging_usd)
