"""Single figures and stored text, as every report and page shows them."""

import math
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from understudy.evaluation.statistics.verdict import Count

NO_FIGURE = "-"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Stored text with the characters that would steer a terminal or a page spelled out."""
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


def usd_text(usd: float) -> str:
    """A small application's day costs less than a cent, and must not round to nothing."""
    if not 0 < usd < 0.1:
        return f"${usd:,.2f}"
    return f"${usd:.{max(4, 1 - math.floor(math.log10(usd)))}f}"


def utc_text(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def clock_text(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%H:%M} UTC"


def duration_text(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def logged_text(first_at: float | None, last_at: float | None, now: float) -> str:
    """When imported requests were sent, as a phrase that follows them."""
    if first_at is None or last_at is None:
        return "of unknown age"
    days = dict.fromkeys(
        f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}" for at in (first_at, last_at)
    )
    return f"logged {' to '.join(days)} (the newest {duration_text(now - last_at)} ago)"


def ms_text(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def count_text(count: "Count | None") -> str:
    if count is None:
        return NO_FIGURE
    rate = f" ({count.count / count.of:.1%})" if count.of else ""
    return f"{count.count:,} of {count.of:,}{rate}"


def rate_text(count: "Count") -> str:
    """Rounding never turns some into none, or nearly all into all."""
    if not count.of:
        return NO_FIGURE
    if count.count in (0, count.of):
        return f"{count.count / count.of:.0%}"
    percent = 100 * count.count / count.of
    return "<0.1%" if percent < 0.05 else ">99.9%" if percent >= 99.95 else f"{percent:.1f}%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def size_text(size_bytes: float) -> str:
    mb = size_bytes / 2**20
    return f"{mb / 1024:,.1f} GiB" if mb >= 1024 else f"{mb:.{1 if mb < 10 else 0}f} MiB"
