"""A route's charts, ready to draw. A point of seven requests would swing wildly and mean nothing,
so points widen until they hold enough, and each rate carries its interval."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Literal

from msgspec import Struct

from understudy.evaluation.live.rollups import Period
from understudy.evaluation.reports.status import spend_text, variant_heading
from understudy.evaluation.statistics.summaries import percentile, wilson_interval
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import Series
from understudy.evaluation.status.report import Figures, Latency, RouteStatus, Spend
from understudy.evaluation.units import count_text, ms_text, rate_text

_ENOUGH_REQUESTS = 200
_BUCKETS_PER_POINT = {Period.HOUR: (1, 2, 5), Period.DAY: (1, 2, 4, 8), Period.MONTH: (1, 2, 4)}
_FEWEST_POINTS = 6
# With fewer, the p95 is just the slowest.
_FEWEST_FOR_P95 = 20

Unit = Literal["percent", "ms", "count", "usd"]


class Point(Struct, frozen=True, array_like=True):
    value: float
    text: str
    # The band around it.
    low: float | None = None
    high: float | None = None


class Line(Struct, frozen=True):
    name: str
    colour: int
    # Over the whole period.
    total: str
    points: list[Point | None]


class Chart(Struct, frozen=True):
    key: str
    title: str
    about: str
    # Counts and dollars are stacked bars.
    unit: Unit
    span_s: int
    starts: list[int]
    lines: list[Line]
    # The least that its axis reaches, so that charts which are read together share one scale.
    top: float


class _Measure(Struct, frozen=True):
    title: str
    about: str
    unit: Unit
    scale: str
    point: Callable[[Figures], Point | None]
    total: Callable[[Figures], str]


def buckets_per_point(series: Series, period: Period) -> int:
    """Enough for the variant with the least traffic, as long as enough points are left."""
    counts = [[it.requests for it in each.points if it and it.requests] for each in series.variants]
    thinnest = min((fmean(each) for each in counts if each), default=0)
    # Traffic that has only just begun must not fold into a single point.
    most = (len(series.starts) - _quiet(series)) // _FEWEST_POINTS
    choices = [each for each in _BUCKETS_PER_POINT[period] if each <= most] or [1]
    return next((each for each in choices if each * thinnest >= _ENOUGH_REQUESTS), choices[-1])


def draw(route: RouteStatus, series: Series, colours: dict[str, int]) -> list[Chart]:
    first = max(0, min(_quiet(series), len(series.starts) - _FEWEST_POINTS))
    found = {variant.fingerprint: variant.points[first:] for variant in series.variants}
    lines: dict[str, list[Line]] = {key: [] for key in _MEASURES}
    tops: defaultdict[str, float] = defaultdict(float)
    for variant in route.variants:
        name, colour = variant_heading(variant, route.variants), colours[variant.fingerprint]
        for key, measure in _MEASURES.items():
            figures = found.get(variant.fingerprint, ())
            points = [measure.point(it) if it else None for it in figures]
            if drawn := [point for point in points if point]:
                lines[key].append(Line(name, colour, measure.total(variant.figures), points))
                tops[measure.scale] = max(tops[measure.scale], _reach(drawn, measure.unit))
    starts = series.starts[first:]
    return [
        Chart(key, it.title, it.about, it.unit, series.span_s, starts, lines[key], tops[it.scale])
        for key, it in _MEASURES.items()
    ]


def _reach(points: list[Point], unit: Unit) -> float:
    """The interval of one lone request nears 100%, and showing it all would flatten the rest."""
    highs = [point.high or 0 for point in points]
    band = percentile(highs, 75) if unit == "percent" else max(highs)
    return max(band or 0, *(point.value for point in points))


def _quiet(series: Series) -> int:
    """How many points come before the first traffic."""
    return next((index for index, figures in enumerate(series.total) if figures), 0)


def _rate(title: str, about: str, scale: str, count_of: Callable[[Figures], Count]) -> _Measure:
    def point(figures: Figures) -> Point | None:
        if not (count := count_of(figures)).of:
            return None
        low, high = (round(100 * end, 3) for end in wilson_interval(count.count, count.of))
        return Point(round(100 * count.count / count.of, 4), count_text(count), low, high)

    return _Measure(title, about, "percent", scale, point, lambda it: rate_text(count_of(it)))


def _latency(latency: Latency | None) -> Point | None:
    if latency is None:
        return None
    median, of = f"p50 {ms_text(latency.p50_ms)}", f"of {latency.of:,}"
    if latency.of < _FEWEST_FOR_P95:
        return Point(latency.p50_ms, f"{median} {of}")
    text = f"{median}, p95 {ms_text(latency.p95_ms)} {of}"
    return Point(latency.p50_ms, text, latency.p50_ms, latency.p95_ms)


def _spend(figures: Figures) -> Spend:
    serving, hedging = figures.serving, figures.hedging
    return Spend(
        serving.billed_usd + hedging.billed_usd, serving.estimated_usd + hedging.estimated_usd
    )


def _spent(figures: Figures) -> Point | None:
    spend = _spend(figures)
    return Point(spend.total_usd, spend_text(spend)) if spend.total_usd else None


_OWN, _SEEN = "Its own answers, before any rescue", "What callers got, by the variant assigned"
_MEASURES = {
    "empty": _rate("Empty, own", _OWN, "empty", lambda it: it.empty),
    "users-empty": _rate("Empty, users saw", _SEEN, "empty", lambda it: it.users_empty),
    "failed": _rate("Failed, own", _OWN, "failed", lambda it: it.failed),
    "users-failed": _rate("Failed, users saw", _SEEN, "failed", lambda it: it.users_failed),
    "latency": _Measure(
        "Latency, own",
        "The median, shaded up to p95",
        "ms",
        "latency",
        lambda it: _latency(it.latency),
        lambda it: ms_text(it.latency.p50_ms) if it.latency else "-",
    ),
    "hedged": _rate(
        "Hedged", "Requests on which a second variant raced", "hedged", lambda it: it.hedged
    ),
    "requests": _Measure(
        "Requests",
        "By the variant assigned",
        "count",
        "requests",
        lambda it: Point(it.requests, f"{it.requests:,}") if it.requests else None,
        lambda it: f"{it.requests:,}",
    ),
    "spend": _Measure(
        "Spend", "On serving and hedging", "usd", "spend", _spent, lambda it: spend_text(_spend(it))
    ),
}
