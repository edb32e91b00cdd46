"""The soak's models, and its callers, who read each reply without the gateway's own parsers."""

import json
from collections import Counter
from dataclasses import dataclass, field

import aiohttp

from tests.bench.payloads import FINISHES, NUMBER, PATHS, answer_text, request_body

PRIMARY, FALLBACK, CANDIDATE = "lab-a/faulty", "lab-b/healthy", "lab-c/next"
# A stream on `early` commits at its first real output. One on `whole` commits when complete.
ROUTES = ("early", "whole")

_TEXTS = {PRIMARY: answer_text(12, "Primary"), FALLBACK: answer_text(10, "Fallback")}
_BEFORE_OUTPUT = [
    *({"error": status} for status in (408, 429, 500, 502, 503)),
    {"error": {"status": 429, "retry_after_s": 30}},
    *({"error": {"status": status, "inside_200": True}} for status in (429, 502)),
    *({"fault": name} for name in ("blank", "reasoning_only", "stall", "silence", "drop")),
    {"json": {"recommendations": []}},
    {"text": "Not JSON at all"},
]
_AFTER_OUTPUT = [
    {"error": 502, "midway": True},
    *({"fault": name, "midway": True} for name in ("stall", "drop")),
    *({"fault": name} for name in ("cut", "trickle")),
]
FAULTY_PERCENT = len(_BEFORE_OUTPUT + _AFTER_OUTPUT)
BREAKING_PERCENT = len(_AFTER_OUTPUT)
SCENARIO = {
    "seed": 1,
    "models": {
        PRIMARY: {
            "text": _TEXTS[PRIMARY],
            "latency_ms": {"median": 10, "p95": 30},
            "sometimes": [{"percent": 1, **fault} for fault in _BEFORE_OUTPUT + _AFTER_OUTPUT],
        },
        FALLBACK: {"text": _TEXTS[FALLBACK], "latency_ms": 10},
        CANDIDATE: {"text": _TEXTS[FALLBACK]},
    },
}
# As faulty as the primary, so that its trial is never decided.
TWIN = "lab-d/twin"
SCENARIO["models"][TWIN] = SCENARIO["models"][PRIMARY]


@dataclass
class Tally:
    sent: int = 0
    answered: int = 0
    rescued: int = 0
    # Streams that could commit early, and those of them that then ended in an error event.
    exposed: int = 0
    broken: int = 0
    wrong: Counter = field(default_factory=Counter)


async def call(client, base_url, draw, tally):
    tally.sent += 1
    route, wire, streamed = draw.choice(ROUTES), draw.choice(list(PATHS)), draw.random() < 0.5
    body = request_body(route, wire=wire, streamed=streamed).replace(NUMBER, f"{tally.sent:x}")
    may_break = streamed and route == "early"
    tally.exposed += may_break
    try:
        async with client.post(base_url + PATHS[wire], data=body.encode()) as reply:
            raw, served_by = await reply.text(), reply.headers.get("x-understudy-served-by")
        text, errors = _read(wire, streamed, raw)
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError) as error:
        tally.wrong[f"{route}, {wire}, streamed={streamed}: {type(error).__name__}"] += 1
        return
    tally.rescued += served_by == FALLBACK
    is_whole = text == _TEXTS.get(served_by) and FINISHES[wire] in raw and not errors
    # A trickle's endless padding follows the first half of the answer.
    has_begun = served_by == PRIMARY and text.startswith(_TEXTS[PRIMARY][:64])
    if reply.status == 200 and is_whole:
        tally.answered += 1
    elif may_break and has_begun and errors == [-1] and FINISHES[wire] not in raw:
        tally.broken += 1
    else:
        tally.wrong[
            f"{route}, {wire}, streamed={streamed}: {reply.status} from {served_by}, "
            f"errors at {errors}, text {text[:20]!r}...{text[-20:]!r}"
        ] += 1


def _read(wire, streamed, raw):
    """The answer's text, and the place of each error, counted from the end."""
    lines = [line[6:] for line in raw.split("\n") if line.startswith("data: {")]
    parts = [json.loads(each) for each in (lines if streamed else [raw])]
    errors = [at - len(parts) for at, part in enumerate(parts) if _is_error(part)]
    read = _piece if streamed else _whole
    return "".join(read(wire, part) or "" for part in parts if not _is_error(part)), errors


def _is_error(part):
    return bool(part.get("error")) or part.get("type") in ("error", "response.failed")


def _whole(wire, body):
    if wire == "chat":
        return body["choices"][0]["message"]["content"]
    blocks = body["content"] if wire == "messages" else body["output"][-1]["content"]
    return "".join(block.get("text", "") for block in blocks)


def _piece(wire, event):
    if wire == "chat":
        return event["choices"] and event["choices"][0]["delta"].get("content")
    if wire == "messages":
        return event["type"] == "content_block_delta" and event["delta"].get("text")
    return event["type"] == "response.output_text.delta" and event["delta"]
