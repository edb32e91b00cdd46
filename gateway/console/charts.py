"""A route's charts and a check's interval, ready to draw. A point of seven requests would swing
wildly, so points widen until they hold enough, and each rate carries its interval."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from understudy.evaluation.gate.report import Interval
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
# With fewer bad requests, the interval dwarfs the rate and fills the chart.
_FEWEST_FOR_INTERVAL = 5
# At each end of the line that an interval is drawn on.
_PADDING = 0.12
# As many as theme.css defines.
COLOURS = 8

ChartUnit = Literal["percent", "ms", "count", "usd"]


class ChartPoint(Struct, frozen=True, array_like=True):
    value: float
    text: str
    # The band around it.
    low: float | None = None
    high: float | None = None


class ChartLine(Struct, frozen=True):
    name: str
    colour: int
    # Over the whole period.
    total: str
    points: list[ChartPoint | None]


class Chart(Struct, frozen=True):
    key: str
    title: str
    about: str
    # Counts and dollars are stacked bars.
    unit: ChartUnit
    span_s: int
    starts: list[int]
    lines: list[ChartLine]
    # The least that its axis reaches, so that charts which are read together share one scale.
    top: float


class _ChartKind(Struct, frozen=True):
    title: str
    about: str
    unit: ChartUnit
    scale: str
    point: Callable[[Figures], ChartPoint | None]
    total: Callable[[Figures], str]


class IntervalMarks(Struct, frozen=True):
    """In percent of the width of the line that they are drawn on."""

    margin: float
    # Where the candidate would be level with the incumbent. None against a fixed limit.
    level: float | None
    estimate: float | None
    bounds: tuple[float, float] | None


def place(interval: Interval) -> IntervalMarks:
    """Every mark fits, so an interval that is still very wide looks it."""
    level = {"points": 0, "ratio": 1, "percent": None}[interval.unit]
    has_bounds = None not in (interval.estimate, interval.low, interval.high)
    ends = (interval.low, interval.high) if has_bounds else ()
    marks = [m for m in (0, level, interval.margin, interval.estimate, *ends) if m is not None]
    least, width = min(marks), (max(marks) - min(marks)) or 1

    def at(value: float) -> float:
        return round(100 * (_PADDING + (1 - 2 * _PADDING) * (value - least) / width), 2)

    bounds = [at(end) for end in ends if end is not None]
    return IntervalMarks(
        at(interval.margin),
        None if level is None else at(level),
        None if interval.estimate is None else at(interval.estimate),
        (bounds[0], bounds[1]) if bounds else None,
    )


def assign_colours(shown: Sequence[str], let_in: Sequence[str | None]) -> dict[str, int]:
    """By fingerprint, the same on every page and replica. Those that history has `let_in` count up
    from the first colour, in an order that never changes, and fallbacks down from the last."""
    places = {key: place for place, key in enumerate(dict.fromkeys(let_in))}
    wishes = [(key, place) for key, place in places.items() if key and key in shown]
    others = [key for key in shown if key not in places]
    wishes += [(key, -1 - place) for place, key in enumerate(others)]
    colours: dict[str, int] = {}
    for key, wish in wishes:
        choices = [(wish + step) % COLOURS for step in range(COLOURS)]
        colours[key] = next((c for c in choices if c not in colours.values()), choices[0])
    return colours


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
    lines: dict[str, list[ChartLine]] = {key: [] for key in _KINDS}
    tops: defaultdict[str, float] = defaultdict(float)
    for variant in route.variants:
        name, colour = variant_heading(variant, route.variants), colours[variant.fingerprint]
        for key, kind in _KINDS.items():
            figures = found.get(variant.fingerprint, ())
            points = [kind.point(it) if it else None for it in figures]
            if drawn := [point for point in points if point]:
                lines[key].append(ChartLine(name, colour, kind.total(variant.figures), points))
                tops[kind.scale] = max(tops[kind.scale], _reach(drawn, kind.unit))
    starts = series.starts[first:]
    return [
        Chart(key, it.title, it.about, it.unit, series.span_s, starts, lines[key], tops[it.scale])
        for key, it in _KINDS.items()
    ]


def _reach(points: list[ChartPoint], unit: ChartUnit) -> float:
    """The widest intervals would flatten the rest."""
    highs = [point.high or 0 for point in points]
    band = percentile(highs, 75) if unit == "percent" else max(highs)
    return max(band or 0, *(point.value for point in points))


def _quiet(series: Series) -> int:
    """How many points come before the first traffic."""
    return next((index for index, figures in enumerate(series.total) if figures), 0)


def _rate(title: str, about: str, scale: str, count_of: Callable[[Figures], Count]) -> _ChartKind:
    def point(figures: Figures) -> ChartPoint | None:
        if not (count := count_of(figures)).of:
            return None
        value = round(100 * count.count / count.of, 4)
        if count.count < _FEWEST_FOR_INTERVAL:
            return ChartPoint(value, count_text(count))
        low, high = (round(100 * end, 3) for end in wilson_interval(count.count, count.of))
        return ChartPoint(value, count_text(count), low, high)

    return _ChartKind(title, about, "percent", scale, point, lambda it: rate_text(count_of(it)))


def _latency(latency: Latency | None) -> ChartPoint | None:
    if latency is None:
        return None
    median, of = f"p50 {ms_text(latency.p50_ms)}", f"of {latency.of:,}"
    if latency.of < _FEWEST_FOR_P95:
        return ChartPoint(latency.p50_ms, f"{median} {of}")
    text = f"{median}, p95 {ms_text(latency.p95_ms)} {of}"
    return ChartPoint(latency.p50_ms, text, latency.p50_ms, latency.p95_ms)


def _spend(figures: Figures) -> Spend:
    serving, hedging = figures.serving, figures.hedging
    return Spend(
        serving.billed_usd + hedging.billed_usd, serving.estimated_usd + hedging.estimated_usd
    )


def _spent(figures: Figures) -> ChartPoint | None:
    spend = _spend(figures)
    return ChartPoint(spend.total_usd, spend_text(spend)) if spend.total_usd else None


_OWN, _SEEN = "Its own answers, before any rescue", "What callers got, by the variant assigned"
_KINDS = {
    "empty": _rate("Empty, own", _OWN, "empty", lambda it: it.empty),
    "users-empty": _rate("Empty, users saw", _SEEN, "empty", lambda it: it.users_empty),
    "failed": _rate("Failed, own", _OWN, "failed", lambda it: it.failed),
    "users-failed": _rate("Failed, users saw", _SEEN, "failed", lambda it: it.users_failed),
    "latency": _ChartKind(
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
    "requests": _ChartKind(
        "Requests",
        "By the variant assigned",
        "count",
        "requests",
        lambda it: ChartPoint(it.requests, f"{it.requests:,}") if it.requests else None,
        lambda it: f"{it.requests:,}",
    ),
    "spend": _ChartKind(
        "Spend", "On serving and hedging", "usd", "spend", _spent, lambda it: spend_text(_spend(it))
    ),
}
