"""Builds the records that a gateway would report."""

import itertools

from understudy.evaluation.records import AttemptRecord, RequestRecord
from understudy.policies.answers import COMPLETED, Outcome, Role
from understudy.policies.failures import Cause
from understudy.policies.routing import Variant

OLD, NEW, SPARE = (Variant(name, name) for name in ("lab/old", "lab/new", "other/spare"))
NOON = 1_800_014_400.0

_numbers = itertools.count()


def attempt(
    variant, outcome="ok", role="first", *, ms=100, cause=None, usd=0.001, first_ms=None, **more
):
    cause = cause or {"error": "transient", "timeout": "timeout"}.get(outcome)
    return AttemptRecord(
        variant.name,
        variant.fingerprint,
        variant.model,
        Role(role),
        Outcome(outcome),
        cause and Cause(cause),
        latency_ms=ms,
        first_output_ms=first_ms,
        input_tokens=10,
        output_tokens=5,
        cost_usd=usd,
        cost_is_estimate=outcome in ("lost", "cancelled"),
        **more,
    )


def request(assigned, *attempts, at=NOON, user=None, body=None):
    """The caller gets the first `ok`, or else the first completed answer."""
    number = next(_numbers)
    answers = [each for each in attempts if each.outcome in COMPLETED]
    served = min(answers, key=lambda each: each.outcome != "ok", default=None)
    return RequestRecord(
        id=f"req-{number}",
        at=at,
        route="books",
        format="chat",
        streamed=any(each.first_output_ms for each in attempts),
        assigned=assigned.name,
        assigned_fingerprint=assigned.fingerprint,
        served_by=served and served.variant,
        outcome=(served or attempts[0]).outcome,
        latency_ms=sum(each.latency_ms for each in attempts),
        user=user,
        body_checksum=number if body is None else body,
        attempts=list(attempts),
    )
