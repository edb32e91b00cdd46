"""Places a check's interval and its margin on a line, in percent of that line's width."""

from msgspec import Struct

from understudy.evaluation.gate.report import Interval

_PADDING = 0.12


class Drawing(Struct, frozen=True):
    margin: float
    # Where the candidate would be level with the incumbent. None against a fixed limit.
    level: float | None
    estimate: float | None
    bounds: tuple[float, float] | None


def place(interval: Interval) -> Drawing:
    """Every mark fits, so an interval that is still very wide looks it."""
    level = {"points": 0, "ratio": 1, "percent": None}[interval.unit]
    has_bounds = None not in (interval.estimate, interval.low, interval.high)
    ends = (interval.low, interval.high) if has_bounds else ()
    marks = [m for m in (0, level, interval.margin, interval.estimate, *ends) if m is not None]
    least, width = min(marks), (max(marks) - min(marks)) or 1

    def at(value: float) -> float:
        return round(100 * (_PADDING + (1 - 2 * _PADDING) * (value - least) / width), 2)

    bounds = [at(end) for end in ends if end is not None]
    return Drawing(
        at(interval.margin),
        None if level is None else at(level),
        None if interval.estimate is None else at(interval.estimate),
        (bounds[0], bounds[1]) if bounds else None,
    )
