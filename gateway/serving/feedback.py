"""`POST /feedback`: an application's named yes or no about an answer that it was given."""

import time
from typing import Annotated

import msgspec

from understudy.evaluation.records import Feedback
from understudy.gateway.serving.caller import Caller, Rejection, RejectReason
from understudy.gateway.serving.state import WorkerState
from understudy.policies.config.rollouts import FEEDBACK_NAME


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    request_id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    name: Annotated[str, msgspec.Meta(pattern=rf"\A{FEEDBACK_NAME.pattern}\Z")]
    value: bool


async def take_feedback(serving: WorkerState, caller: Caller, raw: bytes) -> None:
    try:
        body = msgspec.json.decode(raw, type=_Body)
    except ValueError as error:
        raise Rejection(
            RejectReason.BAD_REQUEST,
            f'{error}. Send {{"request_id": the x-understudy-request-id of the answer, '
            '"name": a short label such as "none_match", "value": true or false}.',
        ) from None
    serving.reports.add(Feedback(body.request_id, body.name, body.value, time.time()))
    await caller.answer(202, [(b"content-type", b"application/json")], b'{"accepted":true}')
