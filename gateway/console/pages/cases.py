"""The pairs that count against a candidate, worst first, as a suite's cases file."""

from understudy.evaluation.samples.storage import find_exchanges
from understudy.evaluation.suites.sample_cases import case_from_sample
from understudy.gateway.console.pages.candidate import MOST_PAIRS, report_on
from understudy.gateway.console.visit import Download, NotFound, Visit
from understudy.policies import jsonio

# A download is built in memory, in a process that is meant to stay small.
_MOST_BYTES = 32 * 2**20


def show(visit: Visit) -> Download:
    lines = bytearray()
    offenders = report_on(visit, MOST_PAIRS).offenders
    for exchange in find_exchanges(visit.store, (pair.sample_id for pair in offenders), visit.now):
        lines += jsonio.encode(case_from_sample(*exchange)) + b"\n"
        if len(lines) >= _MOST_BYTES:
            break
    if not lines:
        raise NotFound("No pair that counts against this candidate still has its text.")
    return Download("cases.jsonl", bytes(lines))
