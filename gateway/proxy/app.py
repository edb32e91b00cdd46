"""The ASGI app on the serving port."""

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

import msgspec
import structlog

from understudy.evaluation.records import Feedback
from understudy.gateway.proxy.admission import LoadShare, parse_body
from understudy.gateway.proxy.arrival import Arrival, asked_model
from understudy.gateway.proxy.caller import (
    Caller,
    CallerLeft,
    Receive,
    Rejection,
    RejectReason,
    Send,
)
from understudy.gateway.proxy.connections import JSON_TYPE
from understudy.gateway.proxy.passthrough import pass_through
from understudy.gateway.proxy.routed import RoutedRequest
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.telemetry import metrics
from understudy.policies.config.policy import OTHER
from understudy.policies.config.rollouts import FEEDBACK_NAME
from understudy.policies.errors import ConfigError
from understudy.policies.failures import Owner
from understudy.policies.wire import CHAT, FORMATS

log = structlog.get_logger()

_WIRE_OF_PATH = {wire.path: wire for wire in FORMATS.values()}
_TEXT = [(b"content-type", b"text/plain")]
# Another replica, or this one a moment later, may well take these.
_PASSING = (RejectReason.OVERLOADED, RejectReason.NOT_READY)


def serving_app(serving: WorkerState) -> Callable[[Any, Receive, Send], Awaitable[None]]:
    request_ids = _request_ids()

    # No framework: a proxy must control when the status line and each byte go out.
    async def every_path(scope: Any, receive: Receive, send: Send) -> None:
        path = scope["raw_path"].decode()
        api_path = _under_api(path)
        wire = _WIRE_OF_PATH.get(api_path.rstrip("/"), CHAT)
        caller = Caller(next(request_ids), wire, scope["headers"], receive, send)
        try:
            await _dispatch(serving, caller, scope, path, api_path)
        except CallerLeft:
            pass
        except Rejection as rejection:
            await _reject(caller, rejection)
        except ConfigError as error:
            # The ledger still has a variant on an upstream that the policy has stopped using.
            await _reject(caller, Rejection(RejectReason.INTERNAL, str(error)))
        except Exception:
            log.exception("request_crashed", id=caller.request_id)
            message = f"The gateway failed. Its log has this request as {caller.request_id}."
            await _reject(caller, Rejection(RejectReason.INTERNAL, message))

    for reason in RejectReason:
        metrics.rejected.of(reason)
    for owner in Owner:
        metrics.failures.of(OTHER, owner)
    return every_path


async def _dispatch(
    serving: WorkerState, caller: Caller, scope: Any, path: str, api_path: str
) -> None:
    if path in ("/healthz", "/readyz"):
        is_up = serving.is_ready or path == "/healthz"
        return await caller.answer(
            200 if is_up else 503, _TEXT, b"ok\n" if is_up else b"not ready\n"
        )
    method = scope["method"]
    is_feedback = method == "POST" and "/feedback" in (path, api_path)
    if not (api_path or is_feedback):
        raise Rejection(RejectReason.NOT_FOUND, "Use a base URL that ends in /api/v1 or /v1.")
    serving.keys.check(caller)
    with LoadShare(serving.load, serving.policy.limits) as share:
        await serving.load.take_turn()
        raw = await share.read_body(caller)
        if is_feedback:
            return await take_feedback(serving, caller, raw)
        site_record = None
        if method == "POST" and api_path.rstrip("/") == caller.wire.path:
            share.allow_for_parsing(raw)
            body = parse_body(raw, serving.policy.limits)
            named, model = caller.header(b"x-understudy-route"), asked_model(body)
            if route := serving.find_route(named, model, caller.wire, body):
                arrival = Arrival(serving, route, caller, raw, body, model)
                return await RoutedRequest(serving, arrival, share).serve()
            site_record = serving.site_record(OTHER, model, caller.wire, body)
        query = scope["query_string"].decode("latin-1")
        return await pass_through(serving, caller, method, api_path, query, raw, site_record)


async def _reject(caller: Caller, rejection: Rejection) -> None:
    reason, failure = rejection.reason, rejection.failure
    metrics.rejected.of(reason).inc()
    log.info("request", id=caller.request_id, status=failure.status, rejected=reason)
    await caller.fail(failure, may_retry=reason in _PASSING)


def _under_api(path: str) -> str:
    for prefix in ("/api/v1/", "/v1/"):
        if path.startswith(prefix):
            return path[len(prefix) - 1 :]
    return ""


def _request_ids() -> Iterator[str]:
    """Ids that rise with time keep the store's index compact."""
    while True:
        # Each read of the system's randomness lets another thread in.
        digits = os.urandom(1000).hex()
        for start in range(0, len(digits), 20):
            yield f"{time.time_ns() // 1_000_000:012x}{digits[start : start + 20]}"


class _FeedbackBody(msgspec.Struct, forbid_unknown_fields=True):
    request_id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    name: Annotated[str, msgspec.Meta(pattern=rf"\A{FEEDBACK_NAME.pattern}\Z")]
    value: bool


async def take_feedback(serving: WorkerState, caller: Caller, raw: bytes) -> None:
    try:
        body = msgspec.json.decode(raw, type=_FeedbackBody)
    except ValueError as error:
        raise Rejection(
            RejectReason.BAD_REQUEST,
            f'{error}. Send {{"request_id": the x-understudy-request-id of the answer, '
            '"name": a short label such as "none_match", "value": true or false}.',
        ) from None
    serving.reports.add(Feedback(body.request_id, body.name, body.value, time.time()))
    await caller.answer(202, [JSON_TYPE], b'{"accepted":true}')
