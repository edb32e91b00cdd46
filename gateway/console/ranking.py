"""A route's ranking on its page, with the plot of cost against quality laid out for an SVG."""

import math

from msgspec import Struct

from understudy.evaluation.gate.ranking import RouteRanking
from understudy.evaluation.reports.ranking import (
    ranking_notes,
    ranking_summary,
    ranking_table,
    score_text,
    shows_quality,
)
from understudy.evaluation.units import shortened, usd_text

# The area inside the axes, in the units of the template's viewBox.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 900, 24, 270
_CHARACTER_WIDTH, _LINE_HEIGHT, _RADIUS = 6.6, 14, 6

_Box = tuple[float, float, float, float]


class Dot(Struct, frozen=True):
    x: float
    y: float
    # A verdict, or `incumbent`.
    kind: str
    title: str
    name: str
    # Where its name begins, if there is room for it.
    label: tuple[float, float] | None


class Scatter(Struct, frozen=True):
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: list[Dot]
    left: float = _LEFT
    right: float = _RIGHT
    bottom: float = _BOTTOM


def section(ranking: RouteRanking) -> dict[str, object]:
    """The values for ranking.html."""
    words = ranking_summary(ranking), ranking_table(ranking), ranking_notes(ranking)
    return {"ranking": ranking, "ranking_words": words, "ranking_plot": scatter(ranking)}


def scatter(ranking: RouteRanking) -> Scatter | None:
    """None until a candidate has both figures. Prices differ by factors, so cost is logarithmic."""
    is_judged = any(row.is_judged for row in ranking.candidates)
    points = [
        (row.name, str(row.verdict), 1000 * row.cost_per_request_usd, row.score, score_text(row))
        for row in ranking.candidates
        if row.cost_per_request_usd is not None and row.score is not None
        if shows_quality(row) or not is_judged
    ]
    if not (points and (usual_usd := ranking.incumbent_cost_per_request_usd)):
        return None
    points.insert(0, (ranking.incumbent, "incumbent", 1000 * usual_usd, 1, "100%"))
    costs = [usd for _, _, usd, _, _ in points if usd]
    least, most = min(costs) / 1.5, max(costs) * 1.5
    scores = [score for _, _, _, score, _ in points]
    step = 0.05 if max(scores) - min(scores) < 0.25 else 0.2
    low, high = math.floor(min(*scores, 0.9) / step), math.ceil(max(scores) / step)

    def x_of(usd: float) -> float:
        share = math.log(max(usd, least) / least) / math.log(most / least)
        return round(_LEFT + share * (_RIGHT - _LEFT), 1)

    def y_of(score: float) -> float:
        return round(_BOTTOM - (score / step - low) / (high - low) * (_BOTTOM - _TOP), 1)

    places = [(x_of(usd), y_of(score)) for _, _, usd, score, _ in points]
    taken = [(x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS) for x, y in places]
    dots = []
    for (name, kind, usd, _, text), (x, y) in zip(points, places, strict=True):
        title, short = f"{name}: {kind}, {text}, {usd_text(usd)} per 1,000", shortened(name, 36)
        dots.append(Dot(x, y, kind, title, short, _place_label(short, x, y, taken)))
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)))
    ticks = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
    return Scatter(
        "Quality" if is_judged else "Usable answers",
        [(x_of(usd), usd_text(usd)) for usd in ticks if least <= usd <= most],
        [(y_of(at * step), f"{at * step:.0%}") for at in range(low, high + 1)],
        dots,
    )


def _place_label(name: str, x: float, y: float, taken: list[_Box]) -> tuple[float, float] | None:
    """Adds its box to `taken`. Those that come first have first pick."""
    width = len(name) * _CHARACTER_WIDTH
    centred = min(max(x - width / 2, _LEFT), _RIGHT - width)
    beside = ((x + 10, y + 4), (x - 10 - width, y + 4))
    for left, base in ((centred, y - 11), (centred, y + 21), *beside):
        box = left, base + 3 - _LINE_HEIGHT, left + width, base + 3
        is_inside = box[0] >= _LEFT and box[2] <= _RIGHT and base < _BOTTOM
        if is_inside and not any(
            box[0] < it[2] and it[0] < box[2] and box[1] < it[3] and it[1] < box[3] for it in taken
        ):
            taken.append(box)
            return round(left, 1), round(base, 1)
    return None
