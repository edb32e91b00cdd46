"""Times the whole `gate` command on one trial: python -m tests.bench.gate_speed [PAIRS]"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evaluation.store.database import Store
from policies.outcome import Outcome
from tests.support.trials import NEW, SHADOW, add_trial, side, write_policy


def sides(count, seed):
    draw = random.Random(seed)
    outcomes = draw.choices([Outcome.OK, Outcome.EMPTY, Outcome.ERROR], [97, 2, 1], k=count)
    return [
        side(each, 800 * draw.lognormvariate(0, 0.7), draw.random() / 500, schema_valid=True)
        for each in outcomes
    ]


def seconds_for(folder, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "gateway", "gate", "books", NEW, "--report-only", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main(pairs):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(f"sqlite:///{folder}/understudy.db")
        store.prepare()
        policy = write_policy(Path(folder), shadow=SHADOW)
        add_trial(store, policy, sides(pairs, 1), sides(pairs, 2), at=time.time(), text="a robot")
        store.close()
        for form in ([], ["--json"]):
            median = statistics.median(seconds_for(folder, *form) for _ in range(5))
            print(f"{pairs:,} pairs, {' '.join(['gate', *form])}: {median:.2f} s (median of 5)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
