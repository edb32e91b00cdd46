"""Times recording, the watch and `status` on a month of traffic.

python -m tests.bench.status_speed [REQUESTS [POSTGRESQL_URL]]
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evaluation.status.figures import read_series
from evaluation.status.gauges import read_gauges
from evaluation.status.reading import read_status
from evaluation.store.database import Store
from evaluation.traffic.recording import record_requests
from evaluation.traffic.rollups import Period
from tests.support.traffic import NEW, OLD, attempt, request
from tests.support.watching import Scene

BATCH = 500
ROUTE = {"primary": OLD.name, "split": {NEW.name: 30}, "override": {NEW.name: "benchmark"}}


def batch(draw, at):
    """As a gateway at 2,500 requests a second would report it."""
    records = []
    for number in range(BATCH):
        variant = NEW if draw.random() < 0.3 else OLD
        outcome = "empty" if draw.random() < 0.02 else "ok"
        made = attempt(variant, outcome, ms=draw.lognormvariate(7, 0.7))
        records.append(request(variant, made, at=at + number / 2500, user=str(draw.random())))
        records[-1].id = f"{int(at * 1000):012x}{draw.getrandbits(80):020x}"
    return records


def cpu_s(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def median_ms(work, *arguments, **keywords):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work(*arguments, **keywords)
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1000:.1f} ms"


def main(folder, requests, url):
    (folder / "understudy.yaml").write_text(json.dumps({"store": url, "routes": {"books": ROUTE}}))
    store, draw, now = Store(url), random.Random(1), time.time()
    store.prepare()
    scene = Scene(store, now=now - 30 * 86_400, **ROUTE)
    batches = requests // BATCH
    # Most are recent, so that every period and the rows per request are all full.
    ages_s = [30 * 86_400 * (left / batches) ** 6 + 10 for left in range(batches, 0, -1)]
    recording_s = watching_s = 0
    for age_s in ages_s:
        recording_s += cpu_s(record_requests, store, batch(draw, now - age_s))
        scene.now = now - age_s + 10
        watching_s += cpu_s(scene.tick)
    print(f"recording: {recording_s / requests * 1e6:.1f} us of CPU a request")
    print(f"watching: {watching_s / requests * 1e6:.1f} us of CPU a request")
    print("an idle pass of the watch:", median_ms(scene.tick))
    print("gauges:", median_ms(read_gauges, store, scene.policy, now))
    for period in Period:
        print(f"report, {period}:", median_ms(read_status, store, scene.policy, now, period))
        print(f"series, {period}:", median_ms(read_series, store, "books", period, now))
    command = [sys.executable, "-m", "gateway", "status"]
    whole = median_ms(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    print("understudy status:", whole)
    print(f"files: {sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
        main(Path(scratch), count, sys.argv[2] if sys.argv[2:] else f"sqlite:///{scratch}/bench.db")
