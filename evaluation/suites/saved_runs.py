"""Runs in the store, for the console to list and show."""

import zlib

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.suites.evidence import record_evidence
from understudy.evaluation.suites.files import read_versioned
from understudy.evaluation.suites.report import FORMAT, VERSION, RunReport, Source
from understudy.evaluation.suites.scorecard import Rate
from understudy.evaluation.suites.tables import suite_runs
from understudy.policies import jsonio

RUNS_KEPT_PER_SUITE = 200


class ModelSummary(Struct, frozen=True):
    name: str
    verdict: Verdict | None
    passed: Rate


class RunSummary(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    run_id: str
    suite: str
    started_at: float
    source: Source
    verdict: Verdict | None
    is_stopped: bool
    is_partial: bool
    cases: int
    spent_usd: float
    models: list[ModelSummary]


def save_run(store: Store, report: RunReport, suite_digest: str) -> None:
    """A resumed run replaces its earlier self."""
    content = {
        "summary": jsonio.encode(_summary(report)),
        "report": zlib.compress(jsonio.encode(report), 1),
    }
    oldest = (
        sa.select(suite_runs.c.id)
        .where(suite_runs.c.suite == report.suite)
        .order_by(suite_runs.c.started_at.desc())
        .offset(RUNS_KEPT_PER_SUITE)
    )
    with store.write(lock="suite_runs") as db:
        db.execute(
            upsert(db, suite_runs)
            .values(id=report.run_id, suite=report.suite, started_at=report.started_at, **content)
            .on_conflict_do_update(index_elements=[suite_runs.c.id], set_=content)
        )
        db.execute(suite_runs.delete().where(suite_runs.c.id.in_(oldest)))
        record_evidence(db, report, suite_digest)


def list_runs(store: Store, suite: str | None = None, limit: int = 100) -> list[RunSummary]:
    """Newest first."""
    query = sa.select(suite_runs.c.id, suite_runs.c.summary)
    if suite is not None:
        query = query.where(suite_runs.c.suite == suite.replace("\0", ""))
    with store.read() as db:
        rows = db.execute(query.order_by(suite_runs.c.started_at.desc()).limit(limit)).all()
    return [read_versioned(f"Run {id_}", data, RunSummary, FORMAT, VERSION) for id_, data in rows]


def load_report(store: Store, run_id: str) -> RunReport | None:
    query = sa.select(suite_runs.c.report).where(suite_runs.c.id == run_id.replace("\0", ""))
    with store.read() as db:
        packed = db.scalar(query)
    if packed is None:
        return None
    return read_versioned(f"Run {run_id}", zlib.decompress(packed), RunReport, FORMAT, VERSION)


def _summary(report: RunReport) -> RunSummary:
    return RunSummary(
        run_id=report.run_id,
        suite=report.suite,
        started_at=report.started_at,
        source=report.source,
        verdict=report.verdict,
        is_stopped=report.stopped is not None,
        is_partial=report.is_partial,
        cases=report.cases,
        spent_usd=report.spent_usd,
        models=[ModelSummary(m.name, m.verdict, m.scorecard.passed) for m in report.models],
    )
