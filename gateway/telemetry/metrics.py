"""The counters that processes add to. `serve` sums them over all its processes at each scrape.

Label values come from the policy and from our own enums, never from a request.
"""

from understudy.evaluation.records import AttemptRecord, RequestRecord
from understudy.evaluation.samples.sample import SkipReason
from understudy.gateway.telemetry.series import Family
from understudy.policies.answers import COMPLETED, Outcome, Role
from understudy.policies.failures import Owner
from understudy.policies.routing import Lineup

_SECONDS = (0.1, 0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 60, 120, 300)
_HEDGE_RESULTS = ("won", "lost", "unused", "put_off")


def _counter(name: str, meaning: str, *labels: str) -> Family:
    return Family(f"understudy_{name}", "counter", meaning, labels)


def _seconds(name: str, meaning: str, *labels: str) -> Family:
    return Family(f"understudy_{name}_seconds", "histogram", meaning, labels, _SECONDS)


def _gauge(name: str, meaning: str, *labels: str) -> Family:
    return Family(f"understudy_{name}", "gauge", meaning, labels)


requests = _counter("requests", "Requests, by what the caller got", "route", "outcome")
failures = _counter(
    "failures", "Requests that failed or whose caller gave up, by whose fault", "route", "owner"
)
rescues = _counter("rescues", "Requests not served by their first choice", "route")
rejected = _counter("rejected", "Requests that the gateway itself turned away", "reason")
attempts = _counter(
    "attempts", "Attempts, by their own outcome", "route", "variant", "role", "outcome"
)
hedges = _counter(
    "hedges", "Hedges that won, lost, were unused, or were put off by the budget", "route", "result"
)
tokens = _counter("tokens", "Tokens that upstreams reported", "route", "variant", "direction")
cost_usd = _counter(
    "cost_usd",
    "Spend on serving, hedging or shadowing, billed or estimated",
    *("route", "variant", "purpose", "basis"),
)
samples = _counter("samples", "Sampled requests, kept or skipped with a reason", "route", "result")
shadow_pairs = _counter("shadow_pairs", "Pairs scored", "route")
dropped = _counter("dropped", "Items that a full queue turned away", "queue")
policy_reloads = _counter("policy_reloads", "Policy changes, applied or refused", "result")
chore_failures = _counter("store_failures", "Failed reads and writes of the store", "work")
crashes = _counter("crashes", "Unexpected errors in background work, which carried on", "work")
restarts = _counter("restarts", "Processes that died and were started again", "process")
request_seconds = _seconds("request_duration", "A request's time to its last byte", "route")
attempt_seconds = _seconds("attempt_duration", "A completed live attempt", "route", "variant")
first_output_seconds = _seconds(
    "first_output", "A live stream's time to its first real output", "route", "variant"
)
shadow_seconds = _seconds("shadow_duration", "A completed replay", "route", "variant")
breaker_open = _gauge("breaker_open", "1 while any worker's breaker is open", "route", "variant")
overdue = _gauge("requests_overdue", "Stalled requests in the worst worker, up to 100", "route")
store_written = _gauge(
    "store_written_timestamp_seconds", "When this gateway last had nothing left to write, or 0"
)
policy_refused = _gauge("policy_refused", "1 while the policy on disk is not the one serving")


def start_series(route: str, lineup: Lineup) -> None:
    """Prometheus sees no increase in a series that first appears at 1."""
    rescues.of(route)
    request_seconds.of(route)
    for reason in (SkipReason.QUEUE_FULL, SkipReason.SANITIZER_FAILED):
        samples.of(route, reason)
    for owner in Owner:
        failures.of(route, owner)
    for result in _HEDGE_RESULTS:
        hedges.of(route, result)
    for outcome in Outcome:
        if outcome is not Outcome.LOST:
            requests.of(route, outcome)
        for variant in lineup.variants():
            for role in (Role.FIRST, Role.RETRY, Role.HEDGE, Role.FALLBACK):
                attempts.of(route, variant.name, role, outcome)


def count_request(record: RequestRecord) -> None:
    route = record.route
    requests.of(route, record.outcome).inc()
    request_seconds.of(route).observe(record.latency_ms / 1000)
    if record.served_by not in (None, record.assigned):
        rescues.of(route).inc()
    for attempt in record.attempts:
        _count_attempt(route, attempt)
        if attempt.role is Role.HEDGE:
            unserved = "lost" if attempt.outcome is Outcome.LOST else "unused"
            hedges.of(route, "won" if attempt.variant == record.served_by else unserved).inc()


def count_spend(
    route: str,
    variant: str,
    purpose: str,
    used: tuple[int, int],
    usd: float,
    *,
    is_estimate: bool = False,
) -> None:
    tokens.of(route, variant, "input").inc(used[0])
    tokens.of(route, variant, "output").inc(used[1])
    cost_usd.of(route, variant, purpose, "estimated" if is_estimate else "billed").inc(usd)


def _count_attempt(route: str, attempt: AttemptRecord) -> None:
    variant = attempt.variant
    attempts.of(route, variant, attempt.role, attempt.outcome).inc()
    if attempt.outcome in COMPLETED:
        attempt_seconds.of(route, variant).observe(attempt.latency_ms / 1000)
    if attempt.first_output_ms is not None:
        first_output_seconds.of(route, variant).observe(attempt.first_output_ms / 1000)
    count_spend(
        route,
        variant,
        "hedging" if attempt.outcome is Outcome.LOST else "serving",
        (attempt.input_tokens, attempt.output_tokens),
        attempt.cost_usd,
        is_estimate=attempt.cost_is_estimate,
    )
