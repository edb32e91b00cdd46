"""The pages about production: the routes, their requests and their history."""

from litestar import Controller, Response, get
from litestar.params import FromQuery

from understudy.evaluation.ledger.storage import history
from understudy.evaluation.live.alerts import read_past_alerts
from understudy.evaluation.live.requests import SEARCHED, RequestFilter, find_requests
from understudy.evaluation.live.rollups import OTHERS, Period
from understudy.evaluation.samples.lookup import sampled_among
from understudy.evaluation.status.figures import Series, read_series
from understudy.evaluation.status.routes import read_status
from understudy.gateway.console import charts
from understudy.gateway.console.context import Context, number, queued, sliced
from understudy.gateway.console.forms import latest_change, rollback_choices
from understudy.gateway.console.health import gateway_troubles, overall_health, under
from understudy.gateway.console.rendering import render
from understudy.gateway.console.summary import best_switch, summarize
from understudy.policies.answers import Outcome

_LATEST_CHANGES, _FIRST_CHANGES, _MOST_CHANGES = 5, 50, 1250
_PAST_ALERTS = 10
_REQUESTS_PER_PAGE, _MOST_REQUESTS = 50, 1000


class RoutePages(Controller):
    @get("/")
    @queued
    def overview(self, context: Context) -> Response[bytes]:
        status = read_status(context.store, context.policy, context.now)
        routes = [summarize(context, route) for route in status.routes]
        routes.sort(key=lambda route: route.health.rank)
        troubles = gateway_troubles(status, context.gateway)
        return render(
            context.request,
            "overview",
            status=status,
            summaries=routes,
            troubles=troubles,
            under=under,
            health=overall_health(troubles, [route.health for route in routes]),
            switch=best_switch([route.switch for route in routes]),
            gateway=context.gateway,
        )

    @get("/route")
    @queued
    def route(
        self,
        context: Context,
        route: FromQuery[str] = "",
        period: FromQuery[str] = "",
        recorded: FromQuery[str] = "",
    ) -> Response[bytes]:
        store, route, now = context.store, context.known_route(route), context.now
        seen = latest_change(context)
        series = {each: read_series(store, route, each, now) for each in (Period.DAY, Period.HOUR)}
        shown = _period(period, series[Period.HOUR], series[Period.DAY])
        status = read_status(store, context.policy, now, shown, [route])
        summary = summarize(context, status.routes[0])
        troubles = gateway_troubles(status, context.gateway)
        drawn = series.get(shown) or read_series(store, route, shown, now)
        if (buckets := charts.buckets_per_point(drawn, shown)) > 1:
            drawn = read_series(store, route, shown, now, buckets)
        changes = history(store, route, limit=_LATEST_CHANGES)[::-1]
        with store.read() as db:
            past_alerts = read_past_alerts(db, [route], _PAST_ALERTS)
        return render(
            context.request,
            "route",
            seen=seen,
            past_alerts=past_alerts,
            others=OTHERS,
            status=status,
            summary=summary,
            troubles=troubles,
            health=overall_health(troubles, [summary.health]),
            periods=list(Period),
            charts=charts.draw(summary.route, drawn, summary.colours),
            changes=changes,
            recorded=[each for each in changes if str(each.id) == recorded],
            may_roll_back=bool(rollback_choices(context, route)),
            **context.ranking_values(route),
        )

    @get("/requests")
    @queued
    def requests(
        self,
        context: Context,
        route: FromQuery[str] = "",
        outcome: FromQuery[str] = "",
        provider: FromQuery[str] = "",
        site: FromQuery[str] = "",
        page: FromQuery[str] = "",
    ) -> Response[bytes]:
        store, route, now = context.store, context.known_route(route), context.now
        status = read_status(store, context.policy, now, Period.MONTH, [route])
        [known], wanted = status.routes, RequestFilter(outcome, provider, site)
        with store.read() as db:
            found = find_requests(db, route, wanted, _MOST_REQUESTS)
        shown = sliced(found, page, _REQUESTS_PER_PAGE)
        return render(
            context.request,
            "requests",
            status=status,
            route=route,
            wanted=wanted,
            shown=shown,
            is_cut=len(found) == _MOST_REQUESTS,
            searched=SEARCHED,
            sampled=sampled_among(store, [row.id for row in shown.items], now),
            labels={variant.fingerprint: variant.label for variant in known.variants},
            outcomes=[it for it in Outcome if it is not Outcome.LOST],
            providers=[it.name for it in known.providers if it.name != OTHERS],
            sites=[it.name for it in known.sites if it.name != OTHERS],
        )

    @get("/history")
    @queued
    def changes(
        self, context: Context, route: FromQuery[str] = "", limit: FromQuery[str] = ""
    ) -> Response[bytes]:
        only = context.known_route(route) if route else None
        shown = min(max(number(limit, _FIRST_CHANGES), 1), _MOST_CHANGES)
        changes = history(context.store, only, limit=shown + 1)[::-1]
        return render(
            context.request,
            "history",
            route=only,
            routes=list(context.policy.routes),
            changes=changes[:shown],
            has_older=len(changes) > shown,
            next_limit=shown * 5 if shown < _MOST_CHANGES else None,
        )


def _period(asked: str, hour: Series, day: Series) -> Period:
    """Unless asked, traffic that has only just begun is shown by the minute."""
    if asked in list(Period):
        return Period(asked)
    in_hour, in_day = (sum(it.requests for it in each.total if it) for each in (hour, day))
    return Period.HOUR if in_hour >= in_day > 0 else Period.DAY
