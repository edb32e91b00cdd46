"""Logs and metrics, which must cost a request nothing whatever becomes of their readers."""

import os

from prometheus_client import CollectorRegistry, Histogram

from tests.support.simulator import wait_until
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.log_writer import LogWriter
from understudy.gateway.telemetry.series import Totals, as_prometheus


def test_lines_that_nobody_reads_are_dropped_whole_and_counted():
    reading, writing = os.pipe()
    dropped = metrics.dropped.of("logs").values
    writer, before, line = LogWriter(writing), dropped[0], "x" * 999

    for _ in range(5000):
        writer.add(line)

    lost = int(dropped[0] - before)
    assert 700 < lost < 900
    with os.fdopen(reading) as reader:
        assert {reader.readline() for _ in range(5000 - lost)} == {line + "\n"}
    writer.flush()
    writer.add("the reader has gone")
    wait_until(lambda: dropped[0] - before == lost + 1)
    os.close(writing)


def test_a_dead_child_leaves_its_counts_and_takes_its_gauges():
    totals, count, gauge = Totals(), (metrics.rescues.name, ("x",)), (metrics.breaker_open.name, ())
    for child in "ab":
        totals.update(child, [(count, [1]), (gauge, [1])])
        totals.update(child, [(count, [2])])
    assert (totals.read()[count], totals.read()[gauge]) == ([4], [1])

    totals.retire("a")
    totals.retire("b")

    assert (totals.read()[count], totals.read().get(gauge)) == ([4], None)


def test_a_histogram_reads_as_that_of_prometheus_does():
    family = metrics.request_seconds
    theirs = Histogram(
        family.name, "", ["route"], buckets=family.bounds, registry=CollectorRegistry()
    )
    for seconds in (0, 0.1, 0.11, 30, 1000):
        family.of("compared").observe(seconds)
        theirs.labels("compared").observe(seconds)

    ours = [it for each in as_prometheus(Totals().read()) for it in each.samples]

    expected = [it for it in theirs.collect()[0].samples if not it.name.endswith("_created")]
    assert [it for it in ours if it.labels.get("route") == "compared"] == expected
