"""The shipped rules under `promtool test rules`, on two replicas scraped once a minute."""

import json
import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from random import Random

import pytest
from ruamel.yaml import YAML

from tests.support.programs import require

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/rules.yml"
ALERTS = [
    rule for group in YAML().load(RULES)["groups"] for rule in group["rules"] if "alert" in rule
]

QUIET, STEADY, BUSY = 650, 10_000, 10_000_000
REPLICAS = ("a", "b")
HOUR = 60
# The counter that each kind of request adds to.
KINDS = {
    "ok": 'understudy_requests_total{route="r",outcome="ok"}',
    "failed": 'understudy_requests_total{route="r",outcome="error"}',
    "rescued": 'understudy_rescues_total{route="r"}',
    "wasted": 'understudy_hedges_total{route="r",result="lost"}',
    "timed": 'understudy_request_duration_seconds_count{route="r"}',
    "quick": 'understudy_request_duration_seconds_bucket{route="r",le="30.0"}',
}


@dataclass
class Story:
    """Times are minutes. `shares` and `series` give a value for each minute."""

    minutes: int
    per_day: int = QUIET
    shares: dict = field(default_factory=dict)
    # On replica a, and on both.
    series: dict = field(default_factory=dict)
    shared: dict = field(default_factory=dict)
    restart_at: int | None = None
    # Each alert with the minutes at which it must be firing. No other may ever fire.
    firing: dict = field(default_factory=dict)
    quiet_at: tuple = ()


def between(start, end, value=1, otherwise=0):
    return lambda minute: value if start <= minute < end else otherwise


def seconds(minute):
    return minute * 60 + 1


def frozen(start, end):
    return lambda minute: seconds(start if start <= minute < end else minute)


def brief(series, alert, *, after=0, lingers=0, on="shared"):
    """A gauge that is 1 from minute 5 to minute 30."""
    return Story(
        55,
        **{on: {series: between(5, 30)}},
        firing={alert: range(5 + after, 30 + lingers)},
        quiet_at=(4 + after, 31 + lingers),
    )


def burst(series, size, alert=None, lasts=0):
    return Story(
        lasts + 10 if alert else 20,
        series={series: between(5, 999, size)},
        firing={alert: range(5, lasts)} if alert else {},
        quiet_at=(4, lasts + 10),
    )


def owned(owner, alert):
    """Every request fails, on a replica that says whose fault that is."""
    series = {
        f'understudy_failures_total{{route="r",owner="{each}"}}': lambda minute, each=each: (
            100 * minute * (each == owner)
        )
        for each in ("caller", "provider")
    }
    series['understudy_requests_total{route="r",outcome="timeout"}'] = lambda minute: 100 * minute
    return Story(15, series=series, firing={alert: range(5, 15)})


NORMAL = {"failed": 0.01, "rescued": 0.05, "wasted": 0.05, "slow": 0.02}
STORIES = {
    "a quiet route's normal troubles": Story(
        8 * HOUR, shares={k: between(0, 9999, v) for k, v in NORMAL.items()}
    ),
    "a normal busy hour, with a restart": Story(
        HOUR, BUSY, {k: between(0, 999, v) for k, v in NORMAL.items()}, restart_at=30
    ),
    "the only request for hours is bad in every way": Story(
        4 * HOUR, 12, dict.fromkeys(NORMAL, between(0, 999))
    ),
    "a few bad requests in a row on a quiet route": Story(
        2 * HOUR, shares=dict.fromkeys(NORMAL, between(30, 38))
    ),
    "an outage on a quiet route": Story(
        5 * HOUR,
        shares={"failed": between(120, 180)},
        firing={"Errors": range(135, 180)},
        quiet_at=(123, 255),
    ),
    "an outage on a busy route, over a restart": Story(
        2 * HOUR,
        BUSY,
        {"failed": between(70, 90, 0.1)},
        restart_at=80,
        firing={"Errors": range(74, 90)},
        quiet_at=(70, 111),
    ),
    "a quiet route's primary fails a third of the time, unseen": Story(
        9 * HOUR,
        shares={"rescued": between(4 * HOUR, 9999, 0.33)},
        firing={"RescuesHideFailure": range(7 * HOUR, 9 * HOUR)},
        quiet_at=(4 * HOUR + 30,),
    ),
    "a quiet route is slow and hedges in vain": Story(
        7 * HOUR,
        shares={"slow": between(0, 9999, 0.25), "wasted": between(0, 9999, 0.3)},
        firing=dict.fromkeys(["Slow", "HedgeWaste"], range(4 * HOUR, 7 * HOUR)),
    ),
    "callers' mistakes page nobody": owned("caller", "BadRequests"),
    "a provider's errors page": owned("provider", "Errors"),
    "a steady route is judged over an hour": Story(
        4 * HOUR,
        STEADY,
        {"rescued": between(90, 120)},
        firing={"RescuesHideFailure": range(102, 120)},
        quiet_at=(92, 211),
    ),
    "a busy route is judged over minutes": Story(
        2 * HOUR,
        BUSY,
        dict.fromkeys(["rescued", "slow", "wasted"], between(30, 60, 0.2)),
        firing=dict.fromkeys(["RescuesHideFailure", "Slow", "HedgeWaste"], range(50, 60)),
        quiet_at=(30, 96),
    ),
    "a spike": brief('understudy_empty_spike{route="r",variant="v"}', "EmptySpike", lingers=5),
    "fallbacks serve": brief(
        'understudy_alerts{route="r",kind="fallbacks_serving"}', "FallbacksServing", lingers=5
    ),
    "requests are failing": brief(
        'understudy_alerts{route="r",kind="requests_failing"}', "RequestsFailing", lingers=5
    ),
    "a provider is avoided": brief(
        'understudy_alerts{route="r",kind="provider_avoided"}', "ProviderAvoided", lingers=15
    ),
    "a rollback is blocked": brief(
        'understudy_alerts{route="r",kind="rollback_blocked"}', "RollbackBlocked", lingers=5
    ),
    "one replica's breaker is open": brief(
        'understudy_breaker_open{route="r",variant="v"}',
        "BreakerOpen",
        after=5,
        lingers=5,
        on="series",
    ),
    "a variant is held": brief('understudy_held{route="r",variant="v"}', "VariantHeld", after=15),
    "the cap is reached": brief(
        'understudy_shadow_at_cap{route="r"}', "SpendCapReached", after=10, lingers=15
    ),
    "a policy is refused": brief(
        "understudy_policy_refused{}", "PolicyRefused", after=2, on="series"
    ),
    "a rollback and a refusal": Story(
        80,
        shared={
            f'understudy_last_{event}_timestamp_seconds{{route="r"}}': between(10, 999, 600)
            for event in ("rollback", "refused_promotion")
        },
        firing=dict.fromkeys(["RolledBack", "PromotionBlocked"], range(10, 70)),
        quiet_at=(9, 71),
    ),
    "the evaluator stalls": Story(
        40,
        shared={"understudy_evaluator_seen_timestamp_seconds{}": frozen(10, 30)},
        firing={"EvaluatorStalled": range(11, 30)},
        quiet_at=(10, 31),
    ),
    "the store is away, which is not the evaluator's fault": Story(
        40,
        shared={
            "understudy_evaluator_seen_timestamp_seconds{}": frozen(10, 30),
            "understudy_store_read_timestamp_seconds{}": frozen(10, 30),
        },
        firing={"StoreUnreadable": range(11, 30)},
        quiet_at=(10, 31),
    ),
    "the store is full": Story(
        40,
        series={"understudy_store_written_timestamp_seconds{}": frozen(10, 30)},
        firing={"StoreUnwritable": range(11, 30)},
        quiet_at=(10, 31),
    ),
    "a gateway has only just started": Story(
        5,
        shared={
            f"understudy_{name}_timestamp_seconds{{}}": lambda m: "_" if m < 2 else (m > 2) * m * 60
            for name in ("store_read", "store_written", "evaluator_seen")
        },
    ),
    "a chore crashes": burst('understudy_crashes_total{work="samples"}', 1, "ChoreCrashing", 30),
    "the store restarts": burst('understudy_store_failures_total{work="reports"}', 40),
    "a replica is down": Story(
        20,
        series={"up{}": between(5, 15, 0, otherwise=1)},
        firing={"Down": range(7, 15)},
        quiet_at=(6, 15),
    ),
    "nothing is scraped": Story(
        15, shared={"up{}": between(0, 5, 1, otherwise="stale")}, firing={"Down": range(7, 15)}
    ),
    "one sample is dropped": burst('understudy_samples_total{route="r",result="queue_full"}', 1),
    "samples are skipped by design": burst(
        'understudy_samples_total{route="r",result="media"}', 99
    ),
    "samples are dropped": burst(
        'understudy_samples_total{route="r",result="queue_full"}', 9, "SamplesDropped", 90
    ),
    "records are dropped": burst(
        'understudy_dropped_total{queue="requests"}', 9, "RecordsDropped", 30
    ),
    "callers send bad keys": burst('understudy_rejected_total{reason="bad_key"}', 99),
    "it is overloaded": burst('understudy_rejected_total{reason="overloaded"}', 9, "Rejecting", 30),
    "a worker dies once": burst('understudy_restarts_total{process="worker"}', 1),
    "a worker keeps dying": burst(
        'understudy_restarts_total{process="worker"}', 3, "ProcessRestarting", 30
    ),
}


def traffic(story, replica):
    """Each counter's value at each minute. Requests come evenly, and go wrong at random."""
    random, added = Random(replica), defaultdict(list)
    per_minute = story.per_day / 1440 / len(REPLICAS)
    for minute in range(story.minutes + 1):
        late = REPLICAS.index(replica) / len(REPLICAS)
        count = int(minute * per_minute + late) - int(max(minute - 1, 0) * per_minute + late)
        bad = dict.fromkeys(NORMAL, 0)
        for kind, share_at in story.shares.items():
            bad[kind] = int(count * share_at(minute) + random.random())
        bad |= {"ok": count - bad["failed"], "timed": count, "quick": count - bad["slow"]}
        for kind, series in KINDS.items():
            added[series].append(bad[kind])
    restart = story.restart_at if replica == "a" and story.restart_at else story.minutes + 1
    return {
        series: [*accumulate(each[:restart]), *accumulate(each[restart:])]
        for series, each in added.items()
    }


def input_series(story):
    healthy = {
        "up{}": lambda _: 1,
        "understudy_store_read_timestamp_seconds{}": seconds,
        "understudy_evaluator_seen_timestamp_seconds{}": seconds,
    }
    for replica in REPLICAS:
        given = healthy | story.shared | (story.series if replica == "a" else {})
        values = {series: map(value, range(story.minutes + 1)) for series, value in given.items()}
        for series, each in (values | traffic(story, replica)).items():
            labelled = series.replace("{", f'{{job="understudy",instance="{replica}",')
            yield {"series": labelled, "values": " ".join(map(str, each))}


def expectations(story):
    def expect(minute, query, *samples):
        listed = [{"labels": labels, "value": value} for labels, value in samples]
        return {"expr": query, "eval_time": f"{minute}m", "exp_samples": listed}

    firing = 'ALERTS{alertstate="firing"}'
    ever = f"max by (alertname) (max_over_time({firing}[2d]))"
    yield expect(
        story.minutes, ever, *((f'{{alertname="Understudy{name}"}}', 1) for name in story.firing)
    )
    for minute in story.quiet_at:
        yield expect(minute, firing)
    for name, minutes in story.firing.items():
        # With no gap. The range stops just short of a whole minute, for Prometheus 2 and 3 alike.
        named = f'ALERTS{{alertstate="firing",alertname="Understudy{name}"}}'
        unbroken = f"min(count_over_time({named}[{len(minutes) * 60 - 1}s]))"
        yield expect(minutes[-1], unbroken, ("{}", len(minutes)))


def test_each_story_fires_its_alerts_without_a_break_and_no_others(tmp_path):
    promtool = require(shutil.which("promtool"), "promtool")
    files = []
    for name, story in STORIES.items():
        case = {
            "interval": "1m",
            "input_series": list(input_series(story)),
            "promql_expr_test": list(expectations(story)),
        }
        files.append(tmp_path / f"{name}.json")
        files[-1].write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))

    done = subprocess.run(
        [promtool, "test", "rules", *files],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert done.returncode == 0, done.stdout


def test_every_alert_fires_in_some_story():
    told = {f"Understudy{name}" for story in STORIES.values() for name in story.firing}

    assert told == {rule["alert"] for rule in ALERTS}


def test_the_runbook_has_an_entry_for_each_alert_and_no_other():
    headings = re.findall(r"^### (.+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)

    assert sorted(headings) == sorted(rule["alert"] for rule in ALERTS)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_an_alert_links_to_its_entry_and_has_a_severity_that_is_routed(rule):
    assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"
    assert rule["labels"]["severity"] in ("critical", "warning", "info")
