"""Builds a store that holds a month of traffic and one long trial."""

import hashlib
import json
import random
import shutil
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.bench.processes import CACHE
from tests.support.traffic import NEW, OLD, attempt, request
from tests.support.trials import UPSTREAMS, add_trial, side
from tests.support.watching import Scene
from understudy.evaluation import store as store_package
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.store.database import Store
from understudy.policies.answers import Outcome

CANDIDATE = "lab/next"
_ROUTE = {
    "primary": OLD.name,
    "split": {NEW.name: 30},
    "override": {NEW.name: "benchmark"},
    "shadow": {"candidates": [CANDIDATE], "max_usd_per_day": 2},
}
_BATCH = 500
# Reports look back from the present, so an old store would have less to show.
_FRESH_S = 6 * 3600


def copy_of_store(folder, requests, pairs):
    """Fills `folder` with a policy and its store, which is built only if the cache has none."""
    revisions = sorted(Path(store_package.__file__).parent.glob("migrations/versions/*.py"))
    recipe = b"".join(path.read_bytes() for path in [Path(__file__), *revisions])
    cached = CACHE / f"store-{requests}-{pairs}"
    stamp = cached / f"built-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > _FRESH_S:
        print(f"Building a store of {requests:,} requests in {cached}", file=sys.stderr)
        shutil.rmtree(cached, ignore_errors=True)
        cached.mkdir(parents=True)
        # The watch logs to standard output, where the table goes.
        with redirect_stdout(sys.stderr):
            _build(cached, requests, pairs)
        stamp.touch()
    return shutil.copytree(cached, folder)


def _build(folder, requests, pairs):
    policy = {"upstreams": UPSTREAMS, "routes": {"books": _ROUTE}}
    (folder / "understudy.yaml").write_text(json.dumps(policy))
    store, draw, now = Store(f"sqlite:///{folder}/understudy.db"), random.Random(1), time.time()
    store.prepare()
    scene, batches = Scene(store, now=now - 30 * 86_400, **_ROUTE), requests // _BATCH
    for left in range(batches, 0, -1):
        # Most are recent, so that every period and the rows per request are all full.
        at = now - 30 * 86_400 * (left / batches) ** 6 - 10
        record_requests(store, [_request(draw, at + number / 2500) for number in range(_BATCH)])
        scene.now = at + 10
        scene.tick()
    sides = _sides(draw, pairs), _sides(draw, pairs)
    add_trial(store, scene.policy, *sides, at=now, name=CANDIDATE, text="a book about a robot")
    store.close()


def _request(draw, at):
    variant = NEW if draw.random() < 0.3 else OLD
    outcome = "empty" if draw.random() < 0.02 else "ok"
    made = attempt(variant, outcome, ms=draw.lognormvariate(7, 0.7))
    record = request(variant, made, at=at, user=str(draw.random()))
    record.id = f"{int(at * 1000):012x}{draw.getrandbits(80):020x}"
    return record


def _sides(draw, count):
    outcomes = draw.choices([Outcome.OK, Outcome.EMPTY, Outcome.ERROR], [97, 2, 1], k=count)
    return [
        side(each, 800 * draw.lognormvariate(0, 0.7), draw.random() / 500, schema_valid=True)
        for each in outcomes
    ]
