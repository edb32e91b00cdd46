"""Is a route healthy? The answer is about what callers got, and says how recent that is. Missing
evidence is never green, and a fault that has not shown itself lately is never red."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from understudy.evaluation.live.alerts import Alert, AlertKind
from understudy.evaluation.statistics.summaries import wilson_interval
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import LastHour, Minutes
from understudy.evaluation.status.report import NOT_ANSWERING, Assessment, Figures, Tone
from understudy.evaluation.units import clock_text, duration_text, plural, rate_text

RECENT_S = 300
# Alerts need an evaluator, and none fires on a route that has always been empty. So the latest
# requests must not prove a rate to be above its limit.
RECENT_REQUESTS, MANY_REQUESTS = 20, 200
MOST_FAILED, _MANY_REJECTED, _MANY_EMPTY = 0.05, 0.1, 0.25
FEWEST_TO_BE_SURE = 3
NO_TRAFFIC = "No traffic"
ALERT_TITLES = {
    AlertKind.EMPTY_SPIKE: "Empty answers are spiking",
    AlertKind.REQUESTS_FAILING: "Requests are failing",
    AlertKind.PROVIDER_AVOIDED: "A provider is avoided",
    AlertKind.FALLBACKS_SERVING: "Fallbacks are carrying the traffic",
    AlertKind.ROLLED_BACK: "A model was rolled back",
    AlertKind.ROLLBACK_BLOCKED: "A rollback is blocked",
}
# Alerts that tell of a fault which has been mended.
_REMEDIES = {
    AlertKind.ROLLED_BACK: "Healthy, after a rollback",
    AlertKind.PROVIDER_AVOIDED: "Healthy, avoiding a provider",
}

# How a fault is counted, and the rate of it that is no fault.
_Fault = tuple[Callable[[Minutes], Count], float]
_FAILED: _Fault = attrgetter("total.users_failed"), MOST_FAILED


def route_health(
    name: str,
    hour: LastHour,
    alerts: Sequence[Alert],
    *,
    usual_empty: float,
    next_step: str | None,
    is_watched: bool,
    is_current: bool,
) -> Assessment:
    answer, now = partial(Assessment, route=name), hour.now
    incidents = [alert.kind for alert in alerts if alert.kind not in _REMEDIES]
    latest, longer = hour.latest(RECENT_REQUESTS), hour.latest(MANY_REQUESTS)
    if not (latest and longer):
        if incidents:
            detail = "No request has come in the last hour to show whether it is over."
            return answer(Tone.WARN, "An alert has not cleared", detail)
        if next_step:
            return answer(Tone.IDLE, NO_TRAFFIC, next_step)
        return answer(Tone.IDLE, "Quiet", "No alerts, and no requests in the last hour.")
    mostly_empty: _Fault = attrgetter("total.users_empty"), (1 + usual_empty) / 2
    suspected = [it for it in (_FAILED, mostly_empty) if is_above(it[0](latest), it[1])]
    proven = [it for it in suspected if it[0](latest).count >= FEWEST_TO_BE_SURE]
    detail, failed = callers_text(latest, now), latest.total.users_failed
    if proven or incidents:
        faults = [*proven, *(_fault_behind(kind, usual_empty) for kind in incidents)]
        if past := _past_trouble(hour, faults):
            return answer(Tone.WARN, *past)
        return answer(Tone.BAD, NOT_ANSWERING if proven else ALERT_TITLES[incidents[0]], detail)
    # Each looks like its caller's mistake, but an application seldom makes so many.
    if latest.total.mistaken > max(failed.of, FEWEST_TO_BE_SURE - 1):
        return answer(Tone.WARN, "Most requests are rejected", detail)
    if suspected or not failed.of:
        return answer(Tone.WARN, "Too few requests to be sure", detail)
    if not is_watched:
        unwatched = "No evaluator is running, so nothing alerts or rolls back."
        return answer(Tone.WARN, "Nothing is watching", f"{unwatched} {detail}")
    if doubt := next(_lesser_faults(name, hour, latest, longer, usual_empty), None):
        return answer(Tone.WARN, *doubt)
    if not is_current:
        return answer(Tone.IDLE, "Unsure", f"The latest requests may be missing. {detail}")
    # Callers who cannot reach the gateway leave no record.
    if (idle_s := now - latest.until) > max(RECENT_S, latest.until - latest.since):
        return answer(
            Tone.IDLE, "Quiet", f"No request has come for {duration_text(idle_s)}. {detail}"
        )
    return answer(Tone.GOOD, next((_REMEDIES[it.kind] for it in alerts), "Healthy"), detail)


def _fault_behind(kind: AlertKind, usual_empty: float) -> _Fault:
    match kind:
        case AlertKind.REQUESTS_FAILING:
            return _FAILED
        case AlertKind.EMPTY_SPIKE:
            return attrgetter("total.empty"), usual_empty
        case AlertKind.FALLBACKS_SERVING:
            return attrgetter("total.rescued"), 0
    # A model that should be rolled back serves on, so every request is at risk.
    return lambda it: Count(it.total.requests, it.total.requests), 0


def _past_trouble(hour: LastHour, faults: Sequence[_Fault]) -> tuple[str, str] | None:
    """None while any of them goes on. An alert counts requests, so on a quiet route it outlasts its
    cause by hours."""
    ends = [(hour.end_of(*fault), fault[0]) for fault in faults]
    now, ended_at = hour.now, max(at for at, _ in ends)
    after = hour.latest(since=ended_at)
    if not (during := hour.latest(RECENT_REQUESTS, until=ended_at)):
        return "An alert has not cleared", callers_text(after, now) if after else ""
    then = _between(during) + _fate_text(during.total)
    if after and all(_has_fallen(hour, *end) for end in ends):
        return "Answering again", f"{callers_text(after, now)} {then}"
    if now - ended_at <= RECENT_S:
        return None
    since = (
        f"{callers_text(after, now)} That is too few"
        if after
        else f"None has come for {duration_text(now - ended_at)}"
    )
    return (
        f"In trouble at {clock_text(ended_at - 1)}",
        f"{then} {since} to show whether it is over.",
    )


def _has_fallen(hour: LastHour, at: int, count_in: Callable[[Minutes], Count]) -> bool:
    """A few good answers in a row are nothing rare on a route that fails one request in five."""
    during, after = hour.latest(RECENT_REQUESTS, until=at), hour.latest(since=at)
    if not (during and after):
        return during is None
    was, is_now = count_in(during), count_in(after)
    highest = wilson_interval(is_now.count, is_now.of)[1]
    return is_now.of >= FEWEST_TO_BE_SURE and highest * was.of < was.count


def _lesser_faults(
    name: str, hour: LastHour, latest: Minutes, longer: Minutes, usual_empty: float
) -> Iterator[tuple[str, str]]:
    """Those that take many requests to prove."""

    def goes_on(count_in: Callable[[Minutes], Count], limit: float) -> bool:
        return is_above(count_in(longer), limit) and not _has_fallen(
            hour, hour.end_of(count_in, limit), count_in
        )

    now = hour.now
    for site in longer.sites if len(longer.sites) > 1 else ():
        if goes_on(partial(_failed_at, site.name), 0.5):
            failed = f"{site.failed.count:,} of {plural(site.failed.of, 'request')}"
            detail = f"{period_text(longer, now)}, {failed} failed at call site {site.name}."
            yield "One call site is failing", detail
    if goes_on(*_FAILED):
        yield "Some requests fail", callers_text(longer, now)
    if goes_on(lambda it: Count(it.total.mistaken, it.total.requests), _MANY_REJECTED):
        yield "Many requests are rejected", callers_text(longer, now)
    many, empty = _MANY_EMPTY + usual_empty, latest.total.users_empty
    if is_above(longer.total.users_empty, many) and empty.count > many * empty.of:
        advice = f"If that is normal, set `routes.{name}.alerts.normal_empty_percent`."
        yield "Many answers are empty", f"{callers_text(longer, now)} {advice}"


def _failed_at(site: str, minutes: Minutes) -> Count:
    return next((it.failed for it in minutes.sites if it.name == site), Count(0, 0))


def alert_now(alert: Alert, latest: Minutes | None, now: float) -> str:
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


def period_text(minutes: Minutes, now: float) -> str:
    return f"Since {clock_text(minutes.since)}" if now - minutes.until <= 60 else _between(minutes)


def _between(minutes: Minutes) -> str:
    return f"From {clock_text(minutes.since).removesuffix(' UTC')} to {clock_text(minutes.until)}"


def callers_text(minutes: Minutes, now: float) -> str:
    return period_text(minutes, now) + _fate_text(minutes.total)


def _fate_text(figures: Figures) -> str:
    failed, empty, causes = figures.users_failed, figures.users_empty, figures.causes
    cause = max(causes, key=causes.__getitem__, default="")
    why = f" ({'most often ' if len(causes) > 1 else ''}{cause})" if cause else ""
    share = f" ({rate_text(empty)})" if empty.count else ""
    text = (
        f", {failed.count:,} of {plural(failed.of, 'request')} failed{why}, and {empty.count:,} "
        f"came back empty{share}."
        if failed.of
        else ", every caller left early or sent a bad request."
    )
    if figures.rescued.count:
        text += f" Another model stepped in for {figures.rescued.count:,}."
    if figures.mistaken:
        text += (
            f" Apart from those, models rejected {plural(figures.mistaken, 'request')} as invalid."
        )
    return text


def is_above(count: Count, limit: float) -> bool:
    return wilson_interval(count.count, count.of)[0] > limit
