"""The whole conversation of each case of a saved run, where its report has only excerpts."""

import zlib
from collections.abc import Mapping, Sequence

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.scoring.files import digest
from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.scoring.transcript import Transcript
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import suite_conversations, suite_runs
from understudy.evaluation.suites.report import RunReport
from understudy.policies import jsonio
from understudy.policies.wire.conversation import Message, read_conversation

# Compressed. Past the first, a run keeps its misses. Past the second, the oldest runs keep none.
_BYTES_PER_RUN, _BYTES_IN_ALL = 32 * 2**20, 256 * 2**20


class CaseConversation(Struct, frozen=True):
    model: str
    trial: int
    opening: list[Message]
    # All that followed it.
    turns: list[Message]


def conversation_of(model: str, trial: int, transcript: Transcript) -> CaseConversation:
    turns = [Message(turn.role, turn.text, turn.tool_calls) for turn in transcript.turns]
    opening = read_conversation(transcript.wire, transcript.request)
    return CaseConversation(model, trial, opening, turns)


def packed(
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


def save_conversations(db: sa.Connection, run_id: str, rows: dict[str, bytes]) -> None:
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
