"""Metrics as numbers in each process's own memory, which `serve` adds up.

Prometheus's client shares counts through mapped files, and a process that writes to one on a full
disk dies of SIGBUS.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from prometheus_client import Metric

# A family's name and a series' labels.
SeriesKey = tuple[str, tuple[str, ...]]
# One number, or a histogram's buckets and then its sum.
SeriesReading = tuple[SeriesKey, list[float]]

FAMILIES: dict[str, "Family"] = {}
_own: dict[SeriesKey, "TimeSeries"] = {}
_changed: set["TimeSeries"] = set()


class TimeSeries:
    """One series of this process."""

    __slots__ = ("_bounds", "key", "values")

    def __init__(self, key: SeriesKey, bounds: tuple[float, ...]) -> None:
        self.key = key
        self.values = [0.0] * (len(bounds) + 2 if bounds else 1)
        self._bounds = bounds
        _changed.add(self)

    def inc(self, amount: float = 1) -> None:
        self.values[0] += amount
        _changed.add(self)

    def set(self, value: float) -> None:
        if value != self.values[0]:
            self.values[0] = float(value)
            _changed.add(self)

    def observe(self, value: float) -> None:
        self.values[bisect_left(self._bounds, value)] += 1
        self.values[-1] += value
        _changed.add(self)


class Family:
    def __init__(
        self,
        name: str,
        kind: Literal["counter", "gauge", "histogram"],
        meaning: str,
        labels: tuple[str, ...],
        bounds: tuple[float, ...] = (),
    ) -> None:
        self.name = name
        self.kind = kind
        self.meaning = meaning
        self.labels = labels
        self.bounds = bounds
        # Looking a series up would cost more than adding to it.
        self.of: Callable[..., TimeSeries] = cache(self._series)
        FAMILIES[name] = self

    def _series(self, *labels: object) -> TimeSeries:
        key = self.name, tuple(map(str, labels))
        return _own.get(key) or _own.setdefault(key, TimeSeries(key, self.bounds))


def take_changes() -> list[SeriesReading]:
    """Each series that has changed since the last call, as it now stands."""
    changed = [_changed.pop() for _ in range(len(_changed))]
    return [(series.key, series.values[:]) for series in changed]


class Totals:
    """This process's series with those of its children. Counters are summed, and outlive a child.
    A gauge is the highest among the living."""

    def __init__(self) -> None:
        self._living: dict[object, dict[SeriesKey, list[float]]] = {}
        self._dead: dict[SeriesKey, list[float]] = {}

    def update(self, child: object, readings: Iterable[SeriesReading]) -> None:
        self._living.setdefault(child, {}).update(readings)

    def retire(self, child: object) -> None:
        last = self._living.pop(child, {}).items()
        _merge(self._dead, [each for each in last if FAMILIES[each[0][0]].kind != "gauge"])

    def read(self) -> dict[SeriesKey, list[float]]:
        totals = dict(self._dead)
        _merge(totals, [(each.key, each.values[:]) for each in list(_own.values())])
        for readings in self._living.values():
            _merge(totals, readings.items())
        return totals

    def count(self, family: Family) -> Counter[str]:
        """One counter, by its first label."""
        own = {key: series.values for key, series in list(_own.items())}
        counts: Counter[str] = Counter()
        for readings in (own, self._dead, *self._living.values()):
            for (name, labels), values in readings.items():
                if name == family.name:
                    counts[labels[0]] += int(values[0])
        return counts


def _merge(totals: dict[SeriesKey, list[float]], readings: Iterable[SeriesReading]) -> None:
    for key, values in readings:
        if known := totals.get(key):
            combine = max if FAMILIES[key[0]].kind == "gauge" else sum
            values = [combine(pair) for pair in zip(known, values, strict=True)]
        totals[key] = values


def as_prometheus(totals: dict[SeriesKey, list[float]]) -> Iterator["Metric"]:
    # Not before, since a worker never needs it.
    from prometheus_client import Metric

    metrics = {name: Metric(name, it.meaning, it.kind) for name, it in FAMILIES.items()}
    for (name, label_values), values in totals.items():
        family, add = FAMILIES[name], metrics[name].add_sample
        labels = dict(zip(family.labels, label_values, strict=True))
        if family.kind != "histogram":
            add(f"{name}_total" if family.kind == "counter" else name, labels, values[0])
            continue
        bounds = [*(str(float(bound)) for bound in family.bounds), "+Inf"]
        for bound, count in zip(bounds, accumulate(values), strict=False):
            add(f"{name}_bucket", labels | {"le": bound}, count)
        add(f"{name}_count", labels, sum(values[:-1]))
        add(f"{name}_sum", labels, values[-1])
    yield from metrics.values()
