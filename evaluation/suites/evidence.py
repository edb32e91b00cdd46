"""What `gate.suites` asks: has this variant passed this suite, as the suite stands today?

Only a complete live run with a verdict counts. Its scores are held to the thresholds and the
baseline of today, so that tightening either cannot leave an old pass standing.
"""

from pathlib import Path

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.suites.baseline import load_baseline
from understudy.evaluation.suites.checks import run_checks
from understudy.evaluation.suites.files import read_versioned
from understudy.evaluation.suites.report import RunReport, Source
from understudy.evaluation.suites.scorecard import Scorecard
from understudy.evaluation.suites.suite import load_suite
from understudy.evaluation.suites.tables import suite_evidence
from understudy.policies import jsonio

_SCORES_FORMAT, _SCORES_VERSION = "understudy scorecard", 1


class LatestRun(Struct, frozen=True):
    verdict: Verdict
    detail: str
    # None where there is no such run.
    started_at: float | None = None


class _Scores(Struct, frozen=True):
    scorecard: Scorecard
    format: str = _SCORES_FORMAT
    version: int = _SCORES_VERSION


def find_evidence(
    store: Store, suite_path: Path, fingerprint: str, route_requires: str | None = None
) -> LatestRun:
    """Runs no hook and calls no model. Raises ConfigError for a bad suite or a stale baseline."""
    suite = load_suite(suite_path, route_requires)
    baseline = load_baseline(suite)
    query = sa.select(suite_evidence).where(
        suite_evidence.c.suite_digest == suite.digest, suite_evidence.c.fingerprint == fingerprint
    )
    with store.read() as db:
        row = db.execute(query).first()
    if row is None:
        detail = "no complete live run on the suite's present cases, prompt and scoring"
        return LatestRun(Verdict.INCONCLUSIVE, detail)
    card = read_versioned(
        f"Run {row.run_id}", row.scores, _Scores, _SCORES_FORMAT, _SCORES_VERSION
    ).scorecard
    checks = run_checks(card, suite.settings, baseline)
    verdict = combine(check.verdict for check in checks)
    deciding = [f"{check.name}: {check.detail}" for check in checks if check.verdict is verdict]
    detail = "; ".join(deciding[:1] if verdict is Verdict.PASS else deciding)
    return LatestRun(verdict, detail, row.started_at)


def record_evidence(db: sa.Connection, report: RunReport, suite_digest: str) -> None:
    if report.source is not Source.LIVE or report.is_partial or report.verdict is None:
        return
    for model in report.models:
        latest = {
            "run_id": report.run_id,
            "started_at": report.started_at,
            "scores": jsonio.encode(_Scores(model.scorecard)),
        }
        db.execute(
            upsert(db, suite_evidence)
            .values(suite_digest=suite_digest, fingerprint=model.fingerprint, **latest)
            .on_conflict_do_update(
                index_elements=suite_evidence.primary_key.columns,
                set_=latest,
                # Resuming an old run that passed does not hide a newer one that failed.
                where=suite_evidence.c.started_at <= report.started_at,
            )
        )
