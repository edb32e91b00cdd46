"""Health as the console shows it: each route's own, under what only this gateway knows."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from understudy.evaluation.reports.status import store_line
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.health import (
    FEWEST_TO_BE_SURE,
    MOST_FAILED,
    NO_TRAFFIC,
    RECENT_S,
    is_above,
)
from understudy.evaluation.status.report import NOT_ANSWERING, Assessment, Status, Tone
from understudy.evaluation.units import duration_text, plural
from understudy.gateway.console.context import GatewayState

# By the reason why requests were turned away: whether the fault is ours, and what it was.
_TURNED_AWAY = {
    "bad_key": (False, "had a wrong client key"),
    "forbidden": (False, "asked for something that a client key may not do"),
    "not_found": (False, "used a wrong base URL"),
    "bad_request": (False, "were malformed"),
    "too_large": (False, "were too large"),
    "too_slow": (False, "were sent too slowly"),
    "overloaded": (True, "found it overloaded"),
    "not_ready": (True, "found it not ready"),
    "internal": (True, "met a fault in it"),
}


def gateway_troubles(status: Status, gateway: GatewayState) -> list[Assessment]:
    """Those that bear on every route, the worst first."""
    return sorted(_gateway_troubles(status, gateway), key=lambda each: each.rank)


def _gateway_troubles(status: Status, gateway: GatewayState) -> Iterator[Assessment]:
    if gateway.is_draining:
        detail = "It takes no new requests, and stops once its open ones have ended."
        yield Assessment(Tone.BAD, "This gateway is shutting down", detail)
    elif not gateway.can_serve:
        detail = "It has no process that is ready for requests. Its log says why."
        yield Assessment(Tone.BAD, "This gateway cannot serve", detail)
    if status.store.problem or gateway.is_store_failing:
        detail = "These figures are not current, and nothing alerts or rolls back."
        detail = store_line(status) if status.store.problem else detail
        yield Assessment(Tone.BAD, "The store takes no writes", detail)
    elif status.store.written_at and not status.store.is_written:
        yield Assessment(Tone.WARN, "Requests are not being recorded", store_line(status))
    elif status.store.stalled:
        yield Assessment(Tone.WARN, "Some requests are not being recorded", store_line(status))
    if gateway.policy_refusal:
        detail = f"The earlier policy still serves. {gateway.policy_refusal}"
        yield Assessment(Tone.WARN, "The policy file was refused", detail)
    refused = sum(gateway.turned_away.values())
    share = Count(refused, refused + gateway.taken)
    if refused >= FEWEST_TO_BE_SURE and is_above(share, MOST_FAILED):
        reason = max(gateway.turned_away, key=gateway.turned_away.__getitem__)
        is_ours, what = _TURNED_AWAY.get(reason, (True, f"were refused as {reason}"))
        detail = (
            f"In the last {duration_text(RECENT_S)}, {gateway.turned_away[reason]:,} of "
            f"{plural(share.of, 'request')} to this gateway {what}."
        )
        yield Assessment(Tone.BAD if is_ours else Tone.WARN, "Callers are turned away", detail)


def as_seen_here(recorded: Assessment, gateway: GatewayState) -> Assessment:
    # A request is recorded when it ends, which in a hang is minutes away.
    overdue = gateway.overdue.get(recorded.route or "")
    if overdue and recorded.tone is not Tone.BAD:
        detail = (
            f"This gateway has {plural(overdue, 'open request')} that should long since have been "
            "answered, and has answered none since."
        )
        if overdue >= FEWEST_TO_BE_SURE and recorded.tone is not Tone.IDLE:
            return Assessment(Tone.BAD, NOT_ANSWERING, detail, recorded.route)
        return Assessment(Tone.WARN, "Callers are kept waiting", detail, recorded.route)
    if recorded.headline != NO_TRAFFIC:
        return recorded
    detail = f"{recorded.detail} The base URL is {gateway.base_url}."
    if not gateway.passed_through:
        return replace(recorded, detail=detail)
    detail = (
        f"This gateway has passed {plural(gateway.passed_through, 'request')} straight on, with no "
        f"fallback or record, because no route has their model under `match`. {detail}"
    )
    return replace(recorded, headline="Requests match no route", detail=detail)


def under(troubles: Sequence[Assessment], own: Assessment) -> Assessment:
    """A route's badge, which is not green while the gateway puts its figures in doubt."""
    return (
        replace(own, tone=Tone.IDLE, headline="Unsure")
        if troubles and own.tone is Tone.GOOD
        else own
    )


def overall_health(troubles: Sequence[Assessment], routes: Sequence[Assessment]) -> Assessment:
    """The gateway's own trouble leads among equals, since it puts every figure in doubt."""
    if not (troubles or routes):
        detail = "Add one to the policy under `routes`, with its `primary`."
        return Assessment(Tone.IDLE, "No routes yet", detail)
    worst = min(routes, key=lambda each: each.rank, default=None)
    if worst is None or (troubles and troubles[0].rank[0] <= worst.rank[0]):
        return troubles[0]
    if worst.tone is not Tone.GOOD or len(routes) == 1:
        return worst
    busy = sum(route.tone is Tone.GOOD for route in routes)
    detail = f"{busy} of {len(routes)} routes have traffic, and none is in trouble."
    return Assessment(Tone.GOOD, "Healthy", detail)
