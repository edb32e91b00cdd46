"""Is production healthy? The answer is about what callers got, and says how recent that is.
Missing evidence is never green."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.live.alerts import Alert, AlertKind
from understudy.evaluation.reports.status import ALERT_TITLES, evaluator_line, store_line
from understudy.evaluation.statistics.summaries import wilson_interval
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import LastHour, Latest
from understudy.evaluation.status.report import Figures, RouteStatus, Status
from understudy.evaluation.units import clock_text, duration_text, plural, rate_text
from understudy.gateway.console.context import RECENT_S, GatewayState, PageContext

# Alerts need an evaluator, and none fires on a route that has always been empty. So the latest
# requests must not prove a rate to be above its limit.
_LAST_REQUESTS, RECENT_REQUESTS, MANY_REQUESTS = 5, 20, 200
_MOST_FAILED, _MANY_EMPTY = 0.05, 0.25
_FEWEST_TO_BE_SURE = 3
_NOT_ANSWERING = "Users are not getting answers"
# Alerts that tell of a fault which has been mended.
_REMEDIES = {
    AlertKind.ROLLED_BACK: "Healthy, after a rollback",
    AlertKind.PROVIDER_AVOIDED: "Healthy, avoiding a provider",
}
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


class Tone(StrEnum):
    """The worst first. Each has its own icon as well as its own colour."""

    BAD = "bad"
    WARN = "warn"
    GOOD = "good"
    BUSY = "busy"
    IDLE = "idle"


class Assessment(Struct, frozen=True):
    tone: Tone
    headline: str
    detail: str
    route: str | None = None
    candidate: str | None = None

    @property
    def rank(self) -> tuple[int, bool]:
        """The lowest is the worst. A fault that reaches users is worse than one that is rescued."""
        return list(Tone).index(self.tone), self.headline != _NOT_ANSWERING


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
    if refused >= _FEWEST_TO_BE_SURE and _is_above(share, _MOST_FAILED):
        reason = max(gateway.turned_away, key=gateway.turned_away.__getitem__)
        is_ours, what = _TURNED_AWAY.get(reason, (True, f"were refused as {reason}"))
        detail = (
            f"In the last {duration_text(RECENT_S)}, {gateway.turned_away[reason]:,} of "
            f"{plural(share.of, 'request')} to this gateway {what}."
        )
        yield Assessment(Tone.BAD if is_ours else Tone.WARN, "Callers are turned away", detail)


def route_health(
    context: PageContext, status: Status, route: RouteStatus, last_hour: LastHour
) -> Assessment:
    recorded = _recorded_health(context, status, route, last_hour)
    # A request is recorded when it ends, which in a hang is minutes away.
    overdue = context.gateway.overdue.get(route.name)
    if not overdue or recorded.tone is Tone.BAD:
        return recorded
    detail = (
        f"This gateway has {plural(overdue, 'open request')} that should long since have been "
        "answered, and has answered none since."
    )
    if overdue >= _FEWEST_TO_BE_SURE and recorded.tone is not Tone.IDLE:
        return Assessment(Tone.BAD, _NOT_ANSWERING, detail, route.name)
    return Assessment(Tone.WARN, "Callers are kept waiting", detail, route.name)


def _recorded_health(
    context: PageContext, status: Status, route: RouteStatus, last_hour: LastHour
) -> Assessment:
    def answer(tone: Tone, headline: str, detail: str) -> Assessment:
        return Assessment(tone, headline, detail, route.name)

    incidents = [alert.kind for alert in route.alerts if alert.kind not in _REMEDIES]
    last, latest, longer = map(last_hour.latest, (_LAST_REQUESTS, RECENT_REQUESTS, MANY_REQUESTS))
    if not (last and latest and longer):
        if incidents:
            detail = "No request has come in the last hour to show whether it is over."
            return answer(Tone.WARN, "An alert has not cleared", detail)
        if not route.next_step:
            return answer(Tone.IDLE, "Quiet", "No alerts, and no requests in the last hour.")
        return answer(Tone.IDLE, *_no_traffic(route, context.gateway))
    usual_empty = (context.policy.routes[route.name].alerts.normal_empty_percent or 0) / 100
    failed, empty = latest.total.users_failed, latest.total.users_empty
    limits = (failed, _MOST_FAILED), (empty, (1 + usual_empty) / 2)
    unanswered = max((it.count for it, limit in limits if _is_above(it, limit)), default=0)
    detail, is_down = callers_text(latest, status.at), unanswered >= _FEWEST_TO_BE_SURE
    if is_down or incidents:
        last_failed, last_empty = last.total.users_failed, last.total.users_empty
        is_over = last_failed.of >= _LAST_REQUESTS and not (last_failed.count or last_empty.count)
        if (idle_s := status.at - latest.until) > RECENT_S and not is_over:
            detail += f" None has come for {duration_text(idle_s)} to show whether it is over."
            return answer(Tone.WARN, f"In trouble at {clock_text(latest.until - 1)}", detail)
        if is_over and set(incidents) <= {AlertKind.REQUESTS_FAILING}:
            return answer(Tone.WARN, "Answering again", callers_text(last, status.at))
        return answer(Tone.BAD, _NOT_ANSWERING if is_down else ALERT_TITLES[incidents[0]], detail)
    # Each looks like its caller's mistake, but an application seldom makes so many.
    if (rejected := latest.total.mistaken) > max(failed.of, _FEWEST_TO_BE_SURE - 1):
        share = f"{rejected:,} of {plural(rejected + failed.of, 'request')}"
        detail = f"{period_text(latest, status.at)}, every model rejected {share} as invalid."
        return answer(Tone.WARN, "Most requests are rejected", detail)
    if unanswered or not failed.of:
        return answer(Tone.WARN, "Too few requests to be sure", detail)
    if not status.evaluator.is_running:
        return answer(Tone.WARN, "Nothing is watching", f"{evaluator_line(status)} {detail}")
    if doubt := next(_lesser_faults(route.name, latest, longer, usual_empty, status.at), None):
        return answer(Tone.WARN, *doubt)
    remedies = (_REMEDIES[alert.kind] for alert in route.alerts)
    return answer(Tone.GOOD, next(remedies, "Healthy"), detail)


def _lesser_faults(
    route_name: str, latest: Latest, longer: Latest, usual_empty: float, now: float
) -> Iterator[tuple[str, str]]:
    for site in longer.sites:
        if len(longer.sites) > 1 and _is_above(site.failed, 0.5):
            failed = f"{site.failed.count:,} of {plural(site.failed.of, 'request')}"
            detail = f"{period_text(longer, now)}, {failed} failed at call site {site.name}."
            yield "One call site is failing", detail
    many, empty = _MANY_EMPTY + usual_empty, latest.total.users_empty
    if _is_above(longer.total.users_empty, many) and empty.count > many * empty.of:
        advice = f"If that is normal, set `routes.{route_name}.alerts.normal_empty_percent`."
        yield "Many answers are empty", f"{callers_text(longer, now)} {advice}"


def alert_now(alert: Alert, latest: Latest | None, now: float) -> str:
    """Its message has the figures that raised it, and this has those of the present."""
    if alert.kind in _REMEDIES or latest is None:
        return ""
    if alert.kind is AlertKind.REQUESTS_FAILING:
        return callers_text(latest, now)
    if not ((own := latest.variants.get(alert.fingerprint)) and own.failed.of):
        return ""
    return (
        f"{period_text(latest, now)}, {alert.variant} was empty on {own.empty.count:,} and failed "
        f"on {own.failed.count:,} of its {plural(own.failed.of, 'request')}."
    )


def period_text(latest: Latest, now: float) -> str:
    if now - latest.until <= 60:
        return f"Since {clock_text(latest.since)}"
    return f"From {clock_text(latest.since).removesuffix(' UTC')} to {clock_text(latest.until)}"


def callers_text(latest: Latest, now: float) -> str:
    figures = latest.total
    failed, empty = figures.users_failed, figures.users_empty
    period = period_text(latest, now)
    if not failed.of:
        return f"{period}, every caller left early or sent a bad request."
    share = f" ({rate_text(empty)})" if empty.count else ""
    return (
        f"{period}, {failed.count:,} of {plural(failed.of, 'request')} failed{_cause(figures)}, "
        f"and {empty.count:,} came back empty{share}."
    )


def _cause(figures: Figures) -> str:
    if not figures.causes:
        return ""
    cause = max(figures.causes, key=figures.causes.__getitem__)
    return f" ({'most often ' if len(figures.causes) > 1 else ''}{cause})"


def _no_traffic(route: RouteStatus, gateway: GatewayState) -> tuple[str, str]:
    detail = f"{route.next_step} The base URL is {gateway.base_url}."
    if not gateway.passed_through:
        return "No traffic", detail
    passed = plural(gateway.passed_through, "request")
    return "Requests match no route", (
        f"This gateway has passed {passed} straight on, with no fallback or record, because no "
        f"route has their model under `match`. {detail}"
    )


def _is_above(count: Count, limit: float) -> bool:
    return wilson_interval(count.count, count.of)[0] > limit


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
    detail = f"{busy} of {len(routes)} routes had traffic in the last hour, and none is in trouble."
    return Assessment(Tone.GOOD, "Healthy", detail)
