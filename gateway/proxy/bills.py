"""What each attempt of a request came to, and what it cost, billed or not."""

from msgspec.structs import replace

from understudy.evaluation.records import AttemptRecord
from understudy.gateway.proxy.attempt import Attempt
from understudy.policies.answers import COMPLETED, Outcome, Usage
from understudy.policies.costs import STOP_BILLING_AT_CLOSE, billed_usd, usage_by_size
from understudy.policies.failures import Cause
from understudy.policies.live_route import LiveRoute

_NO_USAGE = Usage(0, 0, None)


def attempt_records(
    route: LiveRoute, attempts: list[Attempt], request: bytes
) -> list[AttemptRecord]:
    """Books each outcome and cost to the attempt that made it, so that a rescue hides nothing."""
    records = []
    for attempt in attempts:
        assert attempt.outcome is not None
        variant, usage = attempt.variant, attempt.answer.usage or _NO_USAGE
        cost_usd = _billed_usd(attempt)
        is_estimate = cost_usd is None or _assumes_a_price(attempt)
        if cost_usd is not None and usage.input_tokens and not attempt.is_cache_hit:
            (price := route.prices[variant.fingerprint]).add(usage, cost_usd)
            if owed_usd := price.take_owed_usd():
                cost_usd, is_estimate = cost_usd + owed_usd, True
        if cost_usd is None:
            cost_usd = _estimate_usd(route, attempt, attempts, request)
        records.append(
            AttemptRecord(
                variant.name,
                variant.fingerprint,
                variant.model,
                attempt.role,
                attempt.outcome,
                attempt.cause,
                attempt.latency_ms,
                attempt.call.first_output_ms,
                usage.input_tokens,
                usage.output_tokens,
                cost_usd,
                cost_is_estimate=is_estimate,
                provider=attempt.answer.provider,
                answering_model=attempt.answer.model,
                generation_id=attempt.call.draft.generation_id,
                finish_reason=attempt.call.draft.finish_reason,
                status=attempt.failure.status if attempt.failure else 0,
                is_pinned=attempt.chooses_providers,
            )
        )
    return records


def overdue_record(attempt: Attempt) -> AttemptRecord:
    """As if it had timed out now. Its cost is booked when it really ends."""
    variant, draft = attempt.variant, attempt.call.draft
    return AttemptRecord(
        variant.name,
        variant.fingerprint,
        variant.model,
        attempt.role,
        attempt.outcome or Outcome.TIMEOUT,
        attempt.cause if attempt.outcome else Cause.TIMEOUT,
        attempt.call.elapsed_ms(),
        first_output_ms=None,
        input_tokens=0,
        output_tokens=0,
        cost_usd=0,
        cost_is_estimate=True,
        provider=draft.provider,
        answering_model=draft.model,
        generation_id=draft.generation_id,
        is_pinned=attempt.chooses_providers,
    )


def _billed_usd(attempt: Attempt) -> float | None:
    price = attempt.call.upstream.prices.get(attempt.variant.model)
    turned_away = attempt.outcome is Outcome.ERROR and not attempt.is_working
    return billed_usd(
        attempt.answer.usage, price.rates() if price else None, was_turned_away=turned_away
    )


def _estimate_usd(
    route: LiveRoute, attempt: Attempt, attempts: list[Attempt], request: bytes
) -> float:
    """Its own prices, for the tokens that another attempt needed on the same request."""
    draft, learned = attempt.call.draft, route.prices.get(attempt.variant.fingerprint)
    usages = [each.answer.usage for each in attempts if each.outcome in COMPLETED]
    if rivals := next((each for each in reversed(usages) if each and each.input_tokens), None):
        attempt.rivals_tokens = rivals.output_tokens
    seen = usage_by_size(request, draft.sent_bytes, attempt.answer.usage)
    usage = learned.likely_usage(seen, rivals) if learned else rivals or seen
    if draft.is_stream and draft.provider in STOP_BILLING_AT_CLOSE:
        usage = replace(usage, output_tokens=seen.output_tokens)
    if listed := attempt.call.upstream.prices.get(attempt.variant.model):
        return max(listed.rates().cost_usd(usage), listed.rates().cost_usd(seen))
    if learned and learned.bills:
        return learned.cost_usd(usage)
    rivals_usd = max(_billed_usd(other) or 0.0 for other in attempts)
    if not rivals_usd and attempt.has_begun:
        # Its variant's first bill will give the price, and is booked with this.
        route.prices[attempt.variant.fingerprint].owe(usage.input_tokens)
    return rivals_usd


def _assumes_a_price(attempt: Attempt) -> bool:
    usage, price = attempt.answer.usage, attempt.call.upstream.prices.get(attempt.variant.model)
    return bool(usage and usage.cost_usd is None and price and not price.rates().covers(usage))
