"""Whether the gateways' records reach the store and an evaluator reads them, and if not, why."""

from understudy.evaluation.live.alerts import STALLED_AFTER_S, read_heartbeat
from understudy.evaluation.live.gateways import read_gateways
from understudy.evaluation.status.report import Evaluator, StoreStatus
from understudy.evaluation.store.database import Store, StoreError, store_problem


def read_progress(store: Store, now: float) -> tuple[Evaluator, StoreStatus]:
    with store.read() as db:
        seen_at = read_heartbeat(db)
        written_at, stalled = read_gateways(db, now, STALLED_AFTER_S)
    # A time far ahead is from before the clock was set back, and is no sign of life.
    is_running, is_written = (
        at is not None and abs(now - at) < STALLED_AFTER_S for at in (seen_at, written_at)
    )
    problem = None
    if not is_written:
        try:
            store.backend.check_writable()
        except StoreError as error:
            problem = store_problem(error)
    size_bytes = store.backend.size_bytes()
    kept = StoreStatus(size_bytes, written_at, is_written, problem, stalled)
    return Evaluator(seen_at, is_running), kept
