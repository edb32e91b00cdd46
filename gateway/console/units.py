"""Single figures, short enough for a tile or a legend."""

from understudy.evaluation.statistics.verdict import Count


def rate_text(count: Count) -> str:
    """Rounding never turns some into none, or nearly all into all."""
    if not count.of:
        return "-"
    if count.count in (0, count.of):
        return f"{count.count / count.of:.0%}"
    percent = 100 * count.count / count.of
    return "<0.1%" if percent < 0.05 else ">99.9%" if percent >= 99.95 else f"{percent:.1f}%"


def ms_text(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"
