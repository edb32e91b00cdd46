"""Relays to OpenRouter, unchanged, what no route claims."""

import re
from contextlib import suppress
from urllib.parse import unquote

import anyio
import structlog
from anyio.lowlevel import checkpoint_if_cancelled

from understudy.evaluation.records import SiteRecord
from understudy.gateway.proxy.caller import Caller, Rejection, RejectReason
from understudy.gateway.proxy.connections import (
    NETWORK_ERRORS,
    body_chunks,
    close_response,
    network_failure,
)
from understudy.gateway.proxy.jobs import Jobs
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.proxy.upstream import Upstreams
from understudy.gateway.telemetry import metrics
from understudy.policies import jsonio
from understudy.policies.answers import Outcome
from understudy.policies.config.policy import OTHER
from understudy.policies.config.services import Upstream
from understudy.policies.failures import Owner, read_failure, timed_out
from understudy.policies.jsonio import mapping
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader, read_whole

log = structlog.get_logger()

_MAX_S = 1800
_MAX_ERROR_BYTES = 2**20
_MAX_END_BYTES, _LAST_EVENTS = 256 * 2**10, 6
_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9_.~:@%+,=-]+)+/?")
_PLAIN_QUERY = re.compile(r"[!-\"$-~]{0,8192}")
# The body goes as it came, so what describes it must too.
_BODY_HEADERS = (b"content-type", b"content-encoding", b"accept")
# Inference, with the results and the bill of one call, and the catalog. The rest is the account's.
_OPEN_TO_CLIENTS = re.compile(
    r"""POST\ /(chat/completions | completions | embeddings | rerank | moderations
        | responses(/compact|/input_tokens)? | messages(/count_tokens)?
        | images(/generations|/edits|/jobs)? | audio/(speech(/jobs)?|transcriptions) | videos)/?
    | (GET|HEAD)\ /(((embeddings|rerank|images|videos|audio/[a-z]+)/)?models?(/.*)?
        | providers | endpoints/zdr | generation
        | (images|audio/speech)/jobs/[^/]+ | videos/[^/]+(/content)?)/?""",
    re.VERBOSE,
)


class _ReplyEnd:
    """Enough of a reply to read its cost: a short body, or the last events of a stream."""

    def __init__(self) -> None:
        self._end = bytearray()

    def add(self, chunk: bytes) -> None:
        self._end += chunk
        del self._end[:-_MAX_END_BYTES]

    def cost_usd(self, wire: WireFormat) -> float | None:
        draft, end = Draft(), bytes(self._end)
        read_whole(wire, 200, end, draft)
        for event in () if draft.usage else end.replace(b"\r", b"").split(b"\n\n")[-_LAST_EVENTS:]:
            if b'"usage"' in event:
                EventReader(wire, draft := Draft(), _MAX_END_BYTES).feed(event + b"\n\n")
        return draft.usage.cost_usd if draft.usage else None


async def pass_through(
    serving: WorkerState,
    caller: Caller,
    method: str,
    path: str,
    query: str,
    body: bytes,
    site_record: SiteRecord | None = None,
) -> None:
    target = _safe_target(path, query)
    if (openrouter := serving.openrouter) is None:
        raise Rejection(
            RejectReason.NOT_FOUND,
            "This gateway serves only its routes. To pass the rest on to OpenRouter, add "
            "`openrouter` to the policy's upstreams.",
        )
    is_open = _OPEN_TO_CLIENTS.fullmatch(f"{method} {unquote(path)}")
    if not (is_open or serving.operator_keys.admit(caller)):
        raise Rejection(
            RejectReason.FORBIDDEN,
            "A client key reaches only inference and the catalog. Send the OpenRouter key itself.",
        )
    jobs, outcome = Jobs(), Outcome.CANCELLED
    started, reply = jobs.now(), _ReplyEnd() if site_record else None
    try:
        async with jobs:
            caller.cancel_on_leaving(jobs)
            try:
                with anyio.fail_after(_MAX_S):
                    await _relay(serving.upstreams, openrouter, caller, method, target, body, reply)
                outcome = Outcome.OK if caller.status < 400 else Outcome.ERROR
            except NETWORK_ERRORS as error:
                outcome = Outcome.ERROR
                metrics.failures.of(OTHER, Owner.PROVIDER).inc()
                # Part of a body has gone. Leaving it unfinished makes the server cut it off.
                if not caller.status:
                    late = timed_out(f"OpenRouter did not answer within {_MAX_S} s")
                    failure = late if type(error) is TimeoutError else network_failure(error)
                    await caller.fail(failure, may_retry=True)
    finally:
        metrics.requests.of(OTHER, outcome).inc()
        if site_record and reply:
            site_record.cost_usd = 0 if caller.status >= 400 else reply.cost_usd(caller.wire)
            serving.reports.add(site_record)
        latency_ms = round((jobs.now() - started) * 1000)
        log.info(
            "request",
            id=caller.request_id,
            route=OTHER,
            status=caller.status,
            outcome=outcome,
            latency_ms=latency_ms,
        )


def _safe_target(path: str, query: str) -> str:
    """Our key goes with the request, so the path must stay under the upstream's base URL."""
    decoded = unquote(path)
    climbs = re.search(r"(^|/)\.\.?(/|;|$)|//|[\\%\x00-\x1f]", decoded)
    if climbs or len(path) > 2048 or not _PLAIN_PATH.fullmatch(path):
        raise Rejection(RejectReason.NOT_FOUND, "That is not a path of OpenRouter's API.")
    if not _PLAIN_QUERY.fullmatch(query):
        raise Rejection(
            RejectReason.BAD_REQUEST, "The query is too long, or is not percent-encoded."
        )
    return f"{path}?{query}" if query else path


def _owner(status: int, body: bytes) -> Owner:
    holder = {}
    with suppress(ValueError):
        holder = mapping(jsonio.decode(body))
    owner = read_failure(holder, status).owner
    # Here the caller chose the model and the path.
    return Owner.CALLER if owner is Owner.MODEL else owner


async def _relay(
    upstreams: Upstreams,
    openrouter: Upstream,
    caller: Caller,
    method: str,
    target: str,
    body: bytes,
    reply: _ReplyEnd | None,
) -> None:
    describing = [pair for pair in caller.raw_headers if pair[0] in _BODY_HEADERS]
    headers = [*caller.forwarded_headers(), *describing]
    response = await upstreams.send(upstreams.request(openrouter, method, target, headers, body))
    try:
        returned = [(name.lower(), value) for name, value in response.headers.raw]
        chunks = body_chunks(response, is_encoded="content-encoding" in response.headers)
        if response.status_code >= 400:
            error = bytearray()
            while len(error) < _MAX_ERROR_BYTES and (chunk := await anext(chunks, None)):
                error += chunk
            metrics.failures.of(OTHER, _owner(response.status_code, bytes(error))).inc()
            await caller.answer(
                response.status_code, returned, upstreams.without_keys(bytes(error))
            )
            return
        await caller.begin(response.status_code, returned, streamed=True)
        async for chunk in chunks:
            await checkpoint_if_cancelled()
            if reply:
                reply.add(chunk)
            await caller.write(chunk)
        await caller.finish()
    finally:
        await close_response(response)
