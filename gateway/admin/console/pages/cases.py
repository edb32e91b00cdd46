"""The pairs that count against a candidate, worst first, as a suite's cases file."""

import sqlalchemy as sa

from evaluation.samples.sample import decode_exchange
from evaluation.samples.tables import samples
from evaluation.suites.sample_cases import case_from_sample
from gateway.admin.console.pages.candidate import MOST_PAIRS, report_on
from gateway.admin.console.visit import Download, NotFound, Visit
from policies import jsonio
from policies.outcome import Outcome

# A download is built in memory, in a process that is meant to stay small.
_MOST_BYTES = 32 * 2**20


def show(visit: Visit) -> Download:
    lines = bytearray()
    offenders = report_on(visit, MOST_PAIRS).offenders
    kept = sa.select(samples).where(samples.c.id == sa.bindparam("id"))
    kept = kept.where(samples.c.expires_at > visit.now)
    with visit.store.read() as db:
        for pair in offenders:
            if len(lines) < _MOST_BYTES and (
                row := db.execute(kept, {"id": pair.sample_id}).first()
            ):
                case = case_from_sample(
                    row.request_id, decode_exchange(row.exchange), Outcome(row.outcome)
                )
                lines += jsonio.encode(case) + b"\n"
    if not lines:
        raise NotFound("No pair that counts against this candidate still has its text.")
    return Download("cases.jsonl", bytes(lines))
