"""The scores that later runs must keep up with, tied to the cases and scoring that gave them.

Deleting a hard case or loosening a scorer raises a score with no change in the model, so a
baseline refuses to be compared with any other set.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from understudy.evaluation.scoring.files import read_versioned, write_whole
from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.suites.results import CaseResult, Scorecard
from understudy.evaluation.suites.suite import Suite
from understudy.policies import jsonio
from understudy.policies.config.documents import read_text
from understudy.policies.errors import ConfigError

FORMAT, VERSION = "understudy baseline", 1
_IDS_NAMED = 8


class BaselineCase(Struct, frozen=True):
    hash: str
    # In every trial.
    passed: bool
    scores: dict[str, float]


class Baseline(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    model: str
    pass_percent: float | None
    score_percents: dict[str, float | None]
    p95_ms: float | None
    scoring: dict[str, str]
    cases: dict[str, BaselineCase]


def as_baseline(
    suite: Suite, model: str, card: Scorecard, results: Sequence[CaseResult]
) -> Baseline:
    trials = defaultdict(list)
    for result in results:
        trials[result.case].append(result)
    return Baseline(
        model=model,
        pass_percent=card.passed.percent,
        score_percents={name: rate.percent for name, rate in card.scores.items()},
        p95_ms=card.p95_ms,
        scoring=suite.scoring_digests,
        cases={id_: _case(suite.case_digests[id_], each) for id_, each in trials.items()},
    )


def save_baseline(path: Path, baseline: Baseline) -> None:
    write_whole(path, msgspec.json.format(jsonio.encode(baseline), indent=1) + b"\n")


def load_baseline(suite: Suite) -> Baseline | None:
    """None where the suite names none and has none beside it. Refuses one that no longer fits."""
    path = suite.baseline_path
    if not path.exists():
        if suite.settings.baseline:
            raise ConfigError(f"{path}: no such baseline. Save one with --save-baseline.")
        return None
    baseline = read_versioned(str(path), read_text(path).encode(), Baseline, FORMAT, VERSION)
    hashes = {id_: case.hash for id_, case in baseline.cases.items()}
    changes = [
        *_changes("cases", hashes, suite.case_digests),
        *_changes("scoring", baseline.scoring, suite.scoring_digests),
    ]
    if changes:
        raise ConfigError(
            f"{path}: was saved for another set, so no score can be compared with it: "
            f"{'; '.join(changes)}. If that is meant, run {baseline.model} again with "
            "--save-baseline, which also works with --replay and --rescore."
        )
    return baseline


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _IDS_NAMED:,} more" if len(names) > _IDS_NAMED else ""
    return ", ".join(names[:_IDS_NAMED]) + more


def _case(case_hash: str, trials: list[CaseResult]) -> BaselineCase:
    values = defaultdict(list)
    for result in trials:
        for name, score in result.scores.items():
            if score.status is not ScoreStatus.NOT_APPLICABLE:
                values[name].append(score.value)
    return BaselineCase(
        case_hash,
        all(result.status is ScoreStatus.PASSED for result in trials),
        {name: round(fmean(each), 4) for name, each in values.items()},
    )


def _changes(what: str, then: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    for verb, names in (
        ("removed", [name for name in then if name not in now]),
        ("added", [name for name in now if name not in then]),
        ("changed", [name for name in now if then.get(name, now[name]) != now[name]]),
    ):
        if names:
            yield f"{what} {verb}: {some_of(names)}"
