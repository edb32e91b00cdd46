"""The pages that only read."""

from litestar import Controller, Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery
from msgspec import Struct

from understudy.evaluation.ledger.storage import history, read_standing
from understudy.evaluation.live.alerts import read_past_alerts
from understudy.evaluation.live.rollups import OTHERS, Period
from understudy.evaluation.reports.blocks import Block, Excerpt, Heading
from understudy.evaluation.samples.storage import find_exchanges
from understudy.evaluation.status.figures import Series, read_series
from understudy.evaluation.status.routes import project_month, read_status
from understudy.evaluation.trials.trial import answer_rule, find_trial
from understudy.gateway.console import charts
from understudy.gateway.console.context import Context, queued
from understudy.gateway.console.forms import rollback_choices
from understudy.gateway.console.rendering import render
from understudy.gateway.console.summary import best_switch, overall_health, summarize
from understudy.policies import jsonio

_LATEST_CHANGES, _FIRST_CHANGES, _MOST_CHANGES = 5, 50, 1250
_PAST_ALERTS = 10
_FIRST_PAIRS, _MOST_PAIRS = 10, 1000
# A download is built in memory, in a process that is meant to stay small.
_MOST_DOWNLOAD_BYTES = 32 * 2**20


class RunSection(Struct, frozen=True):
    title: str
    blocks: list[Block]


class RoutePages(Controller):
    @get("/")
    @queued
    def overview(self, context: Context) -> Response[bytes]:
        store, now = context.store, context.now
        status = read_status(store, context.policy, now)
        routes = [
            summarize(context, status, it, read_series(store, it.name, Period.HOUR, now))
            for it in status.routes
        ]
        return render(
            context.request,
            "overview",
            status=status,
            summaries=routes,
            health=overall_health([route.health for route in routes]),
            switch=best_switch([route.switch for route in routes]),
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
        series = {each: read_series(store, route, each, now) for each in (Period.DAY, Period.HOUR)}
        shown = _period(period, series[Period.HOUR], series[Period.DAY])
        status = read_status(store, context.policy, now, shown, [route])
        summary = summarize(context, status, status.routes[0], series[Period.HOUR])
        drawn = series.get(shown) or read_series(store, route, shown, now)
        if (buckets := charts.buckets_per_point(drawn, shown)) > 1:
            drawn = read_series(store, route, shown, now, buckets)
        changes = history(store, route, limit=_LATEST_CHANGES)[::-1]
        with store.read() as db:
            past_alerts = read_past_alerts(db, [route], _PAST_ALERTS)
        return render(
            context.request,
            "route",
            past_alerts=past_alerts,
            others=OTHERS,
            status=status,
            summary=summary,
            periods=list(Period),
            charts=charts.draw(summary.route, drawn, summary.colours),
            changes=changes,
            recorded=[each for each in changes if str(each.id) == recorded],
            may_roll_back=bool(rollback_choices(context, route)),
            **context.ranking_values(route),
        )

    @get("/history")
    @queued
    def changes(
        self, context: Context, route: FromQuery[str] = "", limit: FromQuery[str] = ""
    ) -> Response[bytes]:
        only = context.known_route(route) if route else None
        shown = _how_many(limit, _FIRST_CHANGES, _MOST_CHANGES)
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


class CandidatePages(Controller):
    @get("/candidate")
    @queued
    def verdict(
        self,
        context: Context,
        route: FromQuery[str] = "",
        candidate: FromQuery[str] = "",
        pairs: FromQuery[str] = "",
    ) -> Response[bytes]:
        shown = _how_many(pairs, _FIRST_PAIRS, _MOST_PAIRS)
        report = context.gate_report(route, candidate, shown)
        store, settings = context.store, context.policy.routes[route]
        rollout = trial = None
        if standing := read_standing(store, route, settings):
            variants = standing.incumbent, settings.variant(candidate)
            trial = find_trial(store, route, *variants, answer_rule(settings))
            rollout = standing.rollout
        is_rolling_out = rollout and rollout.variant.fingerprint == report.candidate.fingerprint
        has_more = shown < min(report.offending_pairs, _MOST_PAIRS)
        return render(
            context.request,
            "candidate",
            report=report,
            place=charts.place,
            rollout=rollout if is_rolling_out else None,
            monthly=project_month(store, trial, context.now) if trial else None,
            more_pairs=min(shown * 5, _MOST_PAIRS) if has_more else None,
        )

    @get("/cases")
    @queued
    def cases(
        self, context: Context, route: FromQuery[str] = "", candidate: FromQuery[str] = ""
    ) -> Response[bytes]:
        """The pairs that count against a candidate, worst first, as a suite's cases file."""
        from understudy.evaluation.suites.sample_cases import case_from_sample

        lines = bytearray()
        worst = context.gate_report(route, candidate, _MOST_PAIRS).offenders
        for exchange in find_exchanges(context.store, (it.sample_id for it in worst), context.now):
            lines += jsonio.encode(case_from_sample(*exchange)) + b"\n"
            if len(lines) >= _MOST_DOWNLOAD_BYTES:
                break
        if not lines:
            raise NotFoundException(
                "No pair that counts against this candidate still has its text."
            )
        headers = {"content-disposition": 'attachment; filename="cases.jsonl"'}
        return Response(bytes(lines), media_type="text/plain", headers=headers)


class EvalPages(Controller):
    @get("/runs")
    @queued
    def runs(self, context: Context, suite: FromQuery[str] = "") -> Response[bytes]:
        from understudy.evaluation.suites.saved_runs import RUNS_KEPT_PER_SUITE, list_runs

        runs = list_runs(context.store, suite or None, RUNS_KEPT_PER_SUITE)
        return render(context.request, "runs", suite=suite, runs=runs)

    @get("/run")
    @queued
    def run(self, context: Context, id: FromQuery[str] = "") -> Response[bytes]:
        from understudy.evaluation.reports.suites import conclusion, run_blocks
        from understudy.evaluation.suites.checks import counted
        from understudy.evaluation.suites.saved_runs import load_report

        if (report := load_report(context.store, id)) is None:
            raise NotFoundException(
                "The store has no such run. Only each suite's latest runs are kept."
            )
        sections: list[RunSection] = []
        for block in run_blocks(report):
            if isinstance(block, Heading):
                sections.append(RunSection(block.text, []))
            else:
                sections[-1].blocks.append(block)
        opening, *rest = sections
        # A terminal ends on what matters most, and a page begins with it.
        rest = rest[-1:] + rest[:-1]
        rest.sort(key=lambda section: any(isinstance(block, Excerpt) for block in section.blocks))
        return render(
            context.request,
            "run",
            report=report,
            opening=opening,
            conclusion=conclusion(report),
            sections=rest,
            counted=counted,
        )


def _how_many(typed: str, default: int, most: int) -> int:
    """Not an `int` parameter, since a mistyped address should still give its page."""
    return min(max(int(typed[:12]), 1), most) if typed.isdecimal() else default


def _period(asked: str, hour: Series, day: Series) -> Period:
    """Unless asked, traffic that has only just begun is shown by the minute."""
    if asked in list(Period):
        return Period(asked)
    in_hour, in_day = (sum(it.requests for it in each.total if it) for each in (hour, day))
    return Period.HOUR if in_hour >= in_day > 0 else Period.DAY
