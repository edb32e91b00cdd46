"""One route: who serves, how well, and who wants to."""

from understudy.evaluation.ledger.storage import history
from understudy.evaluation.live.rollups import Period
from understudy.evaluation.status.figures import Series, read_series
from understudy.evaluation.status.routes import read_status
from understudy.gateway.console import charts
from understudy.gateway.console.pages.rollback import choices
from understudy.gateway.console.summary import summarize
from understudy.gateway.console.visit import Page, Visit

_CHANGES_SHOWN = 5


def show(visit: Visit) -> Page:
    store, name, now = visit.store, visit.route, visit.now
    series = {period: read_series(store, name, period, now) for period in (Period.DAY, Period.HOUR)}
    period = _period(visit.field("period"), series[Period.HOUR], series[Period.DAY])
    status = read_status(store, visit.policy, now, period, [name])
    summary = summarize(visit, status, status.routes[0], series[Period.HOUR])
    drawn = series.get(period) or read_series(store, name, period, now)
    if (buckets := charts.buckets_per_point(drawn, period)) > 1:
        drawn = read_series(store, name, period, now, buckets)
    changes = history(store, name, limit=_CHANGES_SHOWN)[::-1]
    return Page(
        "route",
        {
            "status": status,
            "summary": summary,
            "periods": list(Period),
            "charts": charts.draw(summary.route, drawn, summary.colours),
            "changes": changes,
            "recorded": [each for each in changes if str(each.id) == visit.field("recorded")],
            "may_roll_back": bool(choices(visit)),
        },
    )


def _period(asked: str, hour: Series, day: Series) -> Period:
    """Unless asked, traffic that has only just begun is shown by the minute."""
    if asked in list(Period):
        return Period(asked)
    in_hour, in_day = (sum(it.requests for it in each.total if it) for each in (hour, day))
    return Period.HOUR if in_hour >= in_day > 0 else Period.DAY
