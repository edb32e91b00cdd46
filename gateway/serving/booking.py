"""Books each outcome and cost to the attempt that produced it, so that a rescue hides nothing."""

from understudy.evaluation.records import AttemptRecord
from understudy.gateway.racing.attempt import Attempt
from understudy.gateway.racing.route import LiveRoute
from understudy.policies.answers import Outcome, Usage

_NO_USAGE = Usage(0, 0, None)


def attempt_records(route: LiveRoute, attempts: list[Attempt]) -> list[AttemptRecord]:
    records = []
    for attempt in attempts:
        assert attempt.outcome is not None
        variant, usage = attempt.variant, attempt.answer.usage or _NO_USAGE
        cost_usd = _billed_usd(attempt)
        if cost_usd:
            route.note_cost(variant, cost_usd)
        records.append(
            AttemptRecord(
                variant.name,
                variant.fingerprint,
                variant.model,
                attempt.role,
                attempt.outcome,
                attempt.cause,
                attempt.latency_ms,
                attempt.first_output_ms,
                attempt.ready_ms,
                usage.input_tokens,
                usage.output_tokens,
                _estimate_usd(route, attempt, attempts) if cost_usd is None else cost_usd,
                cost_is_estimate=cost_usd is None,
            )
        )
    return records


def _billed_usd(attempt: Attempt) -> float | None:
    """None where it was probably billed, but the upstream did not say how much."""
    usage = attempt.answer.usage
    if usage and usage.cost_usd is not None:
        return usage.cost_usd
    if usage and (price := attempt.call.upstream.prices.get(attempt.variant.model)):
        return price.cost_usd(usage)
    was_turned_away = attempt.outcome is Outcome.ERROR and not attempt.call.draft.has_output
    return 0.0 if was_turned_away else None


def _estimate_usd(route: LiveRoute, attempt: Attempt, attempts: list[Attempt]) -> float:
    usual_usd = route.usual_cost_usd(attempt.variant)
    return usual_usd or max(_billed_usd(other) or 0.0 for other in attempts)
