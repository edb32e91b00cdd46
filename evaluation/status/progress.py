"""Whether the gateways' records reach the store and an evaluator reads them, and if not, why."""

from understudy.evaluation.live.alerts import STALLED_AFTER_S, read_heartbeat
from understudy.evaluation.live.gateways import last_caught_up
from understudy.evaluation.status.report import Evaluator, StoreStatus
from understudy.evaluation.store.database import Store, StoreError, store_problem

# The store cannot tell a stalled gateway from one whose machine is gone. Its own metrics can.
_TAKEN_FOR_GONE_S = 3600


def read_progress(store: Store, now: float) -> tuple[Evaluator, StoreStatus]:
    with store.read() as db:
        seen_at, caught_up = read_heartbeat(db), last_caught_up(db, now + STALLED_AFTER_S)
    written_at = max(caught_up.values(), default=None)
    stalled = {
        address: at
        for address, at in caught_up.items()
        if address and STALLED_AFTER_S <= now - at < _TAKEN_FOR_GONE_S
    }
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
