"""Keeps the evidence for learned hedge times across restarts."""

from collections.abc import Mapping

import sqlalchemy as sa

from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import hedge_timings

# A route, a variant's fingerprint, and whether the requests were streamed.
TimingKey = tuple[str, str, bool]


def load_timings(store: Store) -> dict[TimingKey, list[float | None]]:
    with store.read() as db:
        rows = db.execute(sa.select(hedge_timings))
        return {(row.route, row.fingerprint, row.streamed): row.recent_ms for row in rows}


def save_timings(store: Store, timings: Mapping[TimingKey, list[float | None]]) -> None:
    """Replicas see the same traffic, so the last one's window serves all."""
    with store.write() as db:
        for (route, fingerprint, streamed), recent_ms in sorted(timings.items()):
            row = upsert(db, hedge_timings).values(
                route=route, fingerprint=fingerprint, streamed=streamed, recent_ms=recent_ms
            )
            key = list(hedge_timings.primary_key)
            db.execute(row.on_conflict_do_update(index_elements=key, set_={"recent_ms": recent_ms}))
