"""Runs in the store, for the console to show and for `gate.suites` to rest on.

Only a complete live run with a verdict is evidence. Its scores are held to the thresholds and the
baseline of today, so that tightening either cannot leave an old pass standing.
"""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.samples.lookup import stored_ids
from understudy.evaluation.scoring.files import digest, read_versioned
from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.scoring.transcript import Transcript
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import suite_conversations, suite_evidence, suite_runs
from understudy.evaluation.suites.baseline import load_baseline
from understudy.evaluation.suites.checks import run_checks
from understudy.evaluation.suites.report import FORMAT, VERSION, RunReport, Source
from understudy.evaluation.suites.results import CaseResult, Rate, Scorecard
from understudy.evaluation.suites.sample_cases import is_from_sample
from understudy.evaluation.suites.suite import Suite, load_suite
from understudy.policies import jsonio
from understudy.policies.config.route import AnswerSettings
from understudy.policies.wire.conversation import Message, read_conversation

_SCORES_FORMAT, _SCORES_VERSION = "understudy scorecard", 1
RUNS_KEPT_PER_SUITE = 200
# Of whole conversations, compressed. Past the first, a run keeps its misses. Past the second, the
# oldest runs keep none.
_BYTES_PER_RUN, _BYTES_IN_ALL = 32 * 2**20, 256 * 2**20
_REQUEST_ID = re.compile("[0-9a-f]{32}")
_IDS_PER_QUERY = 10_000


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
    store: Store, suite_path: Path, fingerprint: str, route_answer: AnswerSettings | None = None
) -> LatestRun:
    """Runs no hook and calls no model. Raises ConfigError for a bad suite or a stale baseline."""
    suite = load_suite(suite_path, route_answer)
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
    best: str | None = None


class CaseConversation(Struct, frozen=True):
    """The whole of what a report has only excerpts of."""

    model: str
    trial: int
    opening: list[Message]
    # All that followed it.
    turns: list[Message]


def conversation_of(model: str, trial: int, transcript: Transcript) -> CaseConversation:
    turns = [Message(turn.role, turn.text, turn.tool_calls) for turn in transcript.turns]
    opening = read_conversation(transcript.wire, transcript.request)
    return CaseConversation(model, trial, opening, turns)


def save_run(
    store: Store,
    report: RunReport,
    suite: Suite,
    conversations: Mapping[str, Sequence[CaseConversation]],
) -> None:
    """A resumed run replaces its earlier self. `conversations` are by case."""
    rows = _packed(report, conversations)
    content = {
        "summary": jsonio.encode(_summary(report)),
        "report": _compressed(report),
        "sample_cases": [case.id for case in suite.cases if is_from_sample(case)],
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
        _save_conversations(db, report.run_id, rows)
        db.execute(suite_runs.delete().where(suite_runs.c.id.in_(oldest)))
        record_evidence(db, report, suite.digest)


def list_runs(store: Store, suite: str | None = None, limit: int = 100) -> list[RunSummary]:
    """Newest first."""
    query = sa.select(suite_runs.c.id, suite_runs.c.summary)
    if suite is not None:
        query = query.where(suite_runs.c.suite == suite.replace("\0", ""))
    with store.read() as db:
        rows = db.execute(query.order_by(suite_runs.c.started_at.desc()).limit(limit)).all()
    return [read_versioned(f"Run {id_}", data, RunSummary, FORMAT, VERSION) for id_, data in rows]


def load_report(store: Store, run_id: str) -> RunReport | None:
    with store.read() as db:
        return _read_report(db, run_id.replace("\0", ""))


def _read_report(db: sa.Connection, run_id: str) -> RunReport | None:
    packed = db.scalar(sa.select(suite_runs.c.report).filter_by(id=run_id))
    if packed is None:
        return None
    return read_versioned(f"Run {run_id}", zlib.decompress(packed), RunReport, FORMAT, VERSION)


def erase_copies_of_samples(store: Store, runs_before: float = math.inf) -> None:
    """Takes the text out of cases whose samples are gone, and leaves their scores. Nothing says any
    longer whose such a case was, so all of them go, whoever was purged."""
    runs = sa.select(*suite_runs.c["id", "sample_cases"])
    with store.read() as db:
        listed = db.execute(runs.where(suite_runs.c.started_at < runs_before)).all()
    for run_id, known in listed:
        cases = _released_sample_cases(load_report(store, run_id)) if known is None else known
        if not (gone := _without_samples(store, cases)) and known is not None:
            continue
        with store.write(lock="suite_runs") as db:
            if report := _read_report(db, run_id):
                models = [
                    replace(it, results=[_textless(r) if r.case in gone else r for r in it.results])
                    for it in report.models
                ]
                left = {
                    "report": _compressed(replace(report, models=models)),
                    "sample_cases": [case for case in cases if case not in gone],
                }
                db.execute(suite_runs.update().filter_by(id=run_id).values(left))
                if gone:
                    its = {"run_id": run_id, "case_hash": sa.bindparam("key")}
                    keys = [{"key": digest(case)} for case in gone]
                    db.execute(suite_conversations.delete().filter_by(**its), keys)


def _released_sample_cases(report: RunReport | None) -> list[str]:
    """Release 0.1.0 did not list them, but its export gave each a tag and its request's id."""
    tagged = [it for it in (report.models if report else ()) if "live" in it.by_tag]
    return sorted({it.case for each in tagged for it in each.results if _REQUEST_ID.match(it.case)})


def _without_samples(store: Store, cases: list[str]) -> set[str]:
    ids = [case for case in cases if "\0" not in case]
    parts = (ids[at : at + _IDS_PER_QUERY] for at in range(0, len(ids), _IDS_PER_QUERY))
    return set(cases).difference(*(stored_ids(store, part) for part in parts))


def _textless(result: CaseResult) -> CaseResult:
    """A scorer's note and an upstream's error can quote the text too."""
    scores = {name: replace(score, note="") for name, score in result.scores.items()}
    problem = result.problem and f"{result.outcome}, and the details are erased"
    return replace(result, input="", answer="", problem=problem, scores=scores)


def _compressed(report: RunReport) -> bytes:
    return zlib.compress(jsonio.encode(report), 1)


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
        best=report.best,
    )


def _packed(
    report: RunReport, by_case: Mapping[str, Sequence[CaseConversation]]
) -> dict[str, bytes]:
    """By the hash of each case's id, which may hold what a database cannot."""
    results = (result for model in report.models for result in model.results)
    missed = {it.case for it in results if it.status is not ScoreStatus.PASSED}
    rows, room = {}, _BYTES_PER_RUN
    for case in sorted(by_case, key=lambda case: case not in missed):
        data = zlib.compress(jsonio.encode(by_case[case]), 1)
        if (room := room - len(data)) < 0:
            break
        rows[digest(case)] = data
    return rows


def _save_conversations(db: sa.Connection, run_id: str, rows: dict[str, bytes]) -> None:
    def replace_with(run_id: str, rows: dict[str, bytes]) -> None:
        db.execute(suite_conversations.delete().filter_by(run_id=run_id))
        if rows:
            listed = [{"case_hash": key, "conversations": data} for key, data in rows.items()]
            db.execute(suite_conversations.insert().values(run_id=run_id), listed)
        size = sum(map(len, rows.values()))
        db.execute(suite_runs.update().filter_by(id=run_id).values(conversation_bytes=size))

    replace_with(run_id, rows)
    column, room = suite_runs.c, _BYTES_IN_ALL
    sizes = sa.select(column.id, column.conversation_bytes).where(column.conversation_bytes > 0)
    for each, size in db.execute(sizes.order_by(column.started_at.desc())).all():
        if (room := room - size) < 0:
            replace_with(each, {})


def load_conversations(store: Store, run_id: str, case: str) -> list[CaseConversation]:
    """Empty where they are no longer kept."""
    query = sa.select(suite_conversations.c.conversations)
    with store.read() as db:
        data = db.scalar(query.filter_by(run_id=run_id, case_hash=digest(case)))
    return msgspec.json.decode(zlib.decompress(data), type=list[CaseConversation]) if data else []
