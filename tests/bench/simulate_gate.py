"""Measures the gate, the alerts and the rollout guard on seeded, simulated traffic.

Every decision is made by the product's own functions. Exits 1 if a figure misses its target.
"""

import argparse
import math
import statistics
import sys
from functools import partial
from itertools import count

import numpy as np

from tests.bench import simulate_alerts as alerts
from tests.bench import simulate_judges as judges
from tests.bench import simulate_rollouts as rollouts
from tests.bench import simulate_scout as scout
from tests.bench.simulate_trials import Traffic, draw_answers, run_trial
from understudy.evaluation.statistics.cusum import GuardDetector
from understudy.evaluation.statistics.paired import (
    compare_rates,
)
from understudy.evaluation.statistics.spike import SpikeChange, SpikeDetector
from understudy.evaluation.statistics.summaries import slow_limit_ms
from understudy.evaluation.statistics.verdict import Verdict
from understudy.policies.config.rollouts import RolloutSettings
from understudy.policies.config.trials import GateSettings

GATE, ROLLOUT = GateSettings(), RolloutSettings()
MARGINS = {
    "empty": GATE.empty_margin_points / 100,
    "failure": GATE.failure_margin_points / 100,
    "slow": GATE.slow_margin_points / 100,
}
PAIRS = 3000
HISTORY = 300
STEADY_REQUESTS = 4000
REQUEST_GAP_S = 86_400 / 650


def draw(rng, rate, size):
    return rng.random(size) < rate


def empty_check(rng, candidate, incumbent):
    sides = draw(rng, candidate, PAIRS), draw(rng, incumbent, PAIRS)
    return compare_rates(*sides, MARGINS["empty"], GATE.confidence)


def ever_passes(rng, candidate, incumbent):
    return empty_check(rng, candidate, incumbent).first_passed_at is not None


def pairs_to_pass(rng, rate):
    return empty_check(rng, rate, rate).first_passed_at or math.inf


def pairs_to_fail(rng, candidate, incumbent):
    check = empty_check(rng, candidate, incumbent)
    return check.decided_at if check.verdict is Verdict.FAIL else math.inf


def alerts_after_learning(rng, normal, rate, requests):
    """Yields the number of each request that fires an alert."""
    detector, clock = SpikeDetector(), count(0, REQUEST_GAP_S)
    for empty in draw(rng, normal, HISTORY).tolist():
        detector.observe(empty, next(clock))
    for number, empty in enumerate(draw(rng, rate, requests).tolist(), 1):
        if detector.observe(empty, next(clock)) is SpikeChange.FIRED:
            yield number


def requests_to_alert(rng, normal, rate):
    return next(alerts_after_learning(rng, normal, rate, 500), math.inf)


def false_alerts_per_100_000(rng, rate):
    raised = list(alerts_after_learning(rng, rate, rate, STEADY_REQUESTS))
    return len(raised) * 100_000 / STEADY_REQUESTS


def draw_signals(answers, limit_ms):
    """Per signal, each request's outcome. Empty and slow are None unless it completed."""
    failed, empty, latency_ms = answers
    return {
        "empty": np.where(failed, None, empty).tolist(),
        "failure": failed.tolist(),
        "slow": np.where(failed, None, latency_ms > limit_ms).tolist(),
    }


def requests_to_rollback(rng, canary_rate, incumbent_rate):
    """One whole rollout with a guard on each signal, counted in the canary's requests."""
    shares = [share for share in ROLLOUT.steps_percent for _ in range(ROLLOUT.min_requests)]
    shares = np.array(shares + [100] * ROLLOUT.watch_requests) / 100
    # How many requests go to the incumbent ahead of each of the canary's.
    gaps = (rng.geometric(shares) - 1).tolist()
    incumbent = draw_answers(rng, incumbent_rate, HISTORY + sum(gaps))
    history_ms = incumbent[2][:HISTORY]
    limit_ms = slow_limit_ms(history_ms[~np.isnan(history_ms)].tolist())
    canary = draw_signals(draw_answers(rng, canary_rate, len(gaps)), limit_ms)
    return min(
        requests_to_trip(MARGINS[signal], outcomes, canary[signal], gaps)
        for signal, outcomes in draw_signals(incumbent, limit_ms).items()
    )


def requests_to_trip(margin, incumbent, canary, gaps):
    history = [bad for bad in incumbent[:HISTORY] if bad is not None]
    guard = GuardDetector(margin=margin, incumbent_bad=sum(history), incumbent_of=len(history))
    seen = HISTORY
    for number, (gap, canary_bad) in enumerate(zip(gaps, canary, strict=True), 1):
        if gap:
            for bad in incumbent[seen : seen + gap]:
                if bad is not None:
                    guard.observe_incumbent(bad)
            seen += gap
        if canary_bad is not None and guard.observe_candidate(canary_bad):
            return number
    return math.inf


def is_rolled_back(rng, rate):
    return requests_to_rollback(rng, rate, rate) < math.inf


def percent(results):
    return 100 * statistics.fmean(results)


def percent_of(holds):
    return lambda endings: percent(map(holds, endings))


def median_to_pass(field):
    return lambda endings: statistics.median(
        getattr(it, field) if it.verdict is Verdict.PASS else math.inf for it in endings
    )


def ninety_ninth(results):
    return sorted(results)[math.ceil(0.99 * len(results)) - 1]


PASSES = ("% of runs that ever pass", percent, ever_passes)
FAILS_AFTER = ("median pairs to fail", statistics.median, pairs_to_fail)
PASSES_AFTER = ("median pairs to pass", statistics.median, pairs_to_pass)
ALL_PASS_AFTER = ("median pairs to pass all", median_to_pass("pairs"), run_trial)
ALL_PASS_IN = ("median requests to pass", median_to_pass("requests"), run_trial)
ALL_PASS = ("% of runs that pass", percent_of(lambda it: it.verdict is Verdict.PASS), run_trial)
PROVEN_AFTER = ("median controls to prove", statistics.median, judges.pairs_to_prove)
WORSE_FAILS_AFTER = ("median pairs to fail", statistics.median, judges.pairs_to_fail_quality)
WORSE_PASSES = ("% of runs that ever pass", percent, judges.quality_ever_passes)
SITES_FAIL = ("% of runs failed on sites", percent_of(lambda it: it.failed_on_sites), run_trial)
SCOUT_CALLS = ("median calls to name it", statistics.median, scout.calls_to_name_the_cheapest)
SCOUT_OVERRUNS = ("% of runs past 1,000 calls", percent, scout.takes_over_1000_calls)
SCOUT_MISSES = ("% that name a dearer one", percent, scout.names_another)
SCOUT_PASSES = ("% of runs that pass any", percent, scout.passes_any_on_the_margin)
ALERTS_AFTER = ("median requests to alert", statistics.median, requests_to_alert)
FALSE_ALERTS = ("false alerts per 100,000", statistics.fmean, false_alerts_per_100_000)
ROLLED_BACK = ("% of rollouts that trip", percent, is_rolled_back)
TRIPS_AFTER = ("median requests to trip", statistics.median, requests_to_rollback)
TRIPS_BY = ("p99 of requests to trip", ninety_ninth, requests_to_rollback)

TWENTY_SITES = Traffic(judges.GPT_4, (1,) * 20)
# The smallest has 1.4% of the requests.
UNEVEN_SITES = Traffic(judges.GPT_4, tuple(1 / rank for rank in range(1, 21)))

# The case, what is measured, the rates it is run with, and the most that the figure may be.
ROWS = [
    ("On the margin: 7% against 2%", PASSES, (0.07, 0.02), 5),
    ("On the margin: 29% against 24%", PASSES, (0.29, 0.24), 5),
    ("22% empty against 2%", PASSES, (0.22, 0.02), 0),
    ("22% empty against 2%", FAILS_AFTER, (0.22, 0.02), 55),
    ("80% empty against 24%", FAILS_AFTER, (0.80, 0.24), 15),
    ("Both 2% empty", PASSES_AFTER, (0.02,), 160),
    ("Both 24% empty", PASSES_AFTER, (0.24,), 1100),
    ("Equal candidate, default checks", ALL_PASS_AFTER, (Traffic(),), 350),
    ("Live jump from 2% to 80%", ALERTS_AFTER, (0.02, 0.80), 6),
    ("Live jump from 24% to 100%", ALERTS_AFTER, (0.24, 1.0), 10),
    ("Steady 2%", FALSE_ALERTS, (0.02,), 2),
    ("Steady 24%", FALSE_ALERTS, (0.24,), 2),
    ("Equal canary, 2% empty", ROLLED_BACK, (0.02,), 5),
    ("Equal canary, 24% empty", ROLLED_BACK, (0.24,), 5),
    ("Canary 100% empty against 2%", TRIPS_AFTER, (1.0, 0.02), 10),
    ("Canary 100% empty against 24%", TRIPS_AFTER, (1.0, 0.24), 10),
    ("Canary 100% empty against 24%", TRIPS_BY, (1.0, 0.24), 15),
    # Milder faults have no target. They show what the detectors' caution costs.
    ("Live jump from 2% to 22%", ALERTS_AFTER, (0.02, 0.22), None),
    ("Canary 22% empty against 2%", TRIPS_AFTER, (0.22, 0.02), None),
    ("Canary 12% empty against 2%", TRIPS_AFTER, (0.12, 0.02), None),
    ("Other words, judge as GPT-4", ALL_PASS_AFTER, (Traffic(judges.GPT_4),), 400),
    ("Judge as GPT-4", PROVEN_AFTER, (judges.GPT_4,), None),
    ("Worse on 50%, judge as GPT-4", WORSE_FAILS_AFTER, (judges.GPT_4, 0.5), 35),
    ("Worse on 15%, judge as GPT-4", WORSE_PASSES, (judges.GPT_4, 0.15), 5),
    ("Worse on 15%, judge as ChatGPT", WORSE_PASSES, (judges.CHATGPT, 0.15), 5),
    ("Worse on 15%, judge as Falcon", WORSE_PASSES, (judges.FALCON, 0.15), 5),
    # These judges cannot see the candidate, so one row stands for every candidate.
    ("Judge always ties", WORSE_PASSES, (judges.ALWAYS_TIES, 1), 5),
    ("Judge always picks the first", WORSE_PASSES, (judges.ALWAYS_FIRST, 1), 5),
    ("Judge picks at random", WORSE_PASSES, (judges.AT_RANDOM, 1), 5),
    ("Equal on 20 call sites", SITES_FAIL, (TWENTY_SITES,), 5),
    ("Scout: 4 equal among 12", SCOUT_CALLS, (), 1000),
    ("Scout: 4 equal among 12", SCOUT_OVERRUNS, (), None),
    ("Scout: 12 on the margin", SCOUT_PASSES, (), 5),
    ("Scout: 4 equal among 12", SCOUT_MISSES, (), None),
    ("Equal on 20 uneven call sites", ALL_PASS_AFTER, (UNEVEN_SITES,), 400),
    ("Equal on 20 uneven call sites", ALL_PASS_IN, (UNEVEN_SITES,), None),
    ("Equal on 20 uneven call sites", SITES_FAIL, (UNEVEN_SITES,), 5),
    ("Blank on a call site with 2%", ALL_PASS, (Traffic(judges.GPT_4, (98, 2), 1),), 5),
    ("Equal on 20 call sites", ALL_PASS_AFTER, (TWENTY_SITES,), 400),
]
# These are whole trials or searches, so their rows make a fifth of the runs, and share them.
SLOW = {SCOUT_CALLS, SCOUT_OVERRUNS, SCOUT_PASSES, SCOUT_MISSES}
SLOW |= {ALL_PASS_AFTER, ALL_PASS_IN, ALL_PASS, SITES_FAIL}


def seeded(measure, summarize, simulate):
    """A measure of a function that takes a seed first."""
    return measure, summarize, lambda rng, *given: simulate(int(rng.integers(2**32)), *given)


BLAMED = seeded("% rolled back", percent, lambda s, it: it.run(s).blamed_after < math.inf)
COMPARED = seeded("% ever compared", percent, lambda s, it: it.run(s).was_compared)
NOTICED = seeded(
    "% alerted or rolled back",
    percent,
    lambda s, it: (ending := it.run(s)).alerted or ending.blamed_after < math.inf,
)
BLAMED_AFTER = seeded(
    "median to roll back", statistics.median, lambda s, it: it.run(s).blamed_after
)
AVOIDED_AFTER = seeded(
    "median to avoid it", statistics.median, lambda s, it: it.requests_to_avoid(s)
)
AVOIDED_BY = seeded("p99 to avoid it", ninety_ninth, lambda s, it: it.requests_to_avoid(s))
UNNAMED = seeded("% not named within 15", percent, lambda s, it: it.is_unnamed(s))
MISNAMED = seeded("% that name a cause", percent, alerts.names_a_cause_falsely)
FALSELY_AVOIDED = seeded(
    "avoided per 100,000", statistics.fmean, alerts.false_avoidances_per_100_000
)
FAILING_AFTER = seeded("most requests to alert", max, alerts.requests_to_failure_alert)
FALSELY_FAILING = seeded(
    "false alerts per 100,000", statistics.fmean, alerts.false_failure_alerts_per_100_000
)
BLANK = alerts.BadProvider()

# These take each request through the whole of the watch's state, so they make fewer runs.
WATCH_ROWS = [
    ("One of two providers blank", AVOIDED_AFTER, (BLANK,), 15),
    ("One of two providers blank", AVOIDED_BY, (BLANK,), 15),
    ("The same, with avoiding off", UNNAMED, (BLANK,), 5),
    ("The same, usually 24% empty", AVOIDED_AFTER, (alerts.BadProvider(usual_empty=0.24),), 15),
    ("The same, on four call sites", AVOIDED_AFTER, (alerts.BadProvider(sites=4),), 15),
    ("The same, and it serves 90%", AVOIDED_AFTER, (alerts.BadProvider(share=0.9),), None),
    ("One of two fails on 40%", AVOIDED_AFTER, (alerts.BadProvider(empty=0.02, fails=0.4),), None),
    ("One of two hangs, named", AVOIDED_AFTER, (alerts.BadProvider(hangs="named"),), 15),
    ("One of two hangs, unnamed", AVOIDED_AFTER, (alerts.BadProvider(hangs="unnamed"),), None),
    ("Equal providers, shared hangs", FALSELY_AVOIDED, (alerts.shared_hangs,), 1),
    ("Equal providers, 2% empty", FALSELY_AVOIDED, (alerts.equal_providers(0.02), 5000), 1),
    ("Equal providers, 24% empty", FALSELY_AVOIDED, (alerts.equal_providers(0.24), 5000), 1),
    ("Equal providers, shared outages", FALSELY_AVOIDED, (alerts.shared_outages,), 1),
    ("One gets the harder requests", FALSELY_AVOIDED, (alerts.harder_requests,), 1),
    ("A rise that is spread evenly", MISNAMED, (), 5),
    ("Callers give up after 5 s", FAILING_AFTER, (alerts.HANGS,), 10),
    ("402 from every model", FAILING_AFTER, (alerts.NO_CREDIT,), 10),
    ("Steady 2% of requests fail", FALSELY_FAILING, (), 2),
    *((case, BLAMED, (it,), 5) for case, it in rollouts.NOT_ITS_FAULT.items()),
    ("Both stay 24% empty", COMPARED, (rollouts.NOT_ITS_FAULT["Both stay 24% empty"],), None),
    ("One request, cut off each time", NOTICED, (rollouts.REPEATED,), 0),
    *((case, BLAMED_AFTER, (it,), most) for case, (it, most) in rollouts.ITS_FAULT.items()),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="runs a row (default: 5000, and 200 of the watch)")
    parser.add_argument("--only", default="", help="only the cases that have this text")
    parser.add_argument("--watch", action="store_true", help="only the rows of the whole watch")
    arguments = parser.parse_args()
    if arguments.runs is not None and arguments.runs < 1:
        parser.error(f"--runs is {arguments.runs}. Give 1 or more.")
    tables = [(ROWS, 5000)] * (not arguments.watch) + [(WATCH_ROWS, 200)]
    only = arguments.only.lower()
    return int(sum(misses(rows, arguments.runs or runs, only) for rows, runs in tables) > 0)


def misses(rows, runs, only):
    print(f"\n{runs:,} runs a row\n\n{'Case':<33}{'Measure':<27}{'Figure':>8}{'At most':>9}")
    missed, shared = False, {}
    for seed, (case, (measure, summarize, simulate), rates, target) in enumerate(rows):
        if only not in case.lower():
            continue
        run = partial(simulate, np.random.default_rng(seed), *rates)
        if (measure, summarize, simulate) not in SLOW:
            results = [run() for _ in range(runs)]
        elif not (results := shared.get((simulate, rates))):
            results = shared[simulate, rates] = [run() for _ in range(math.ceil(runs / 5))]
        figure = summarize(results)
        line = f"{case:<33}{measure:<27}{round(figure, 2):>8g}"
        if target is not None:
            missed |= figure > target
            line += f"{target:>9}  {'missed' if figure > target else 'met'}"
        print(line, flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
