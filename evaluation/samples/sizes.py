"""How much of the store each route's samples take, which `sample.max_mb` limits."""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa

from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import sample_sizes, samples

# A sample's hashes and its entries in the indexes.
ROW_BYTES = 700
SAMPLE_BYTES = sa.func.length(samples.c.exchange) + ROW_BYTES


def read_sizes(db: sa.Connection, only: str | None = None) -> Counter[str]:
    rows = sa.select(sample_sizes).where(sample_sizes.c.route == only if only else sa.true())
    return Counter({row.route: row.size_bytes for row in db.execute(rows)})


def add_sizes(db: sa.Connection, changes: Iterable[tuple[str, int]]) -> None:
    """In the transaction that adds or erases the samples."""
    by_route: Counter[str] = Counter()
    for route, size_bytes in changes:
        by_route[route] += size_bytes
    insert = upsert(db, sample_sizes)
    add = insert.on_conflict_do_update(
        index_elements=["route"],
        set_={"size_bytes": sample_sizes.c.size_bytes + insert.excluded.size_bytes},
    )
    # In key order, or a gateway and an evaluator could deadlock.
    if rows := [{"route": route, "size_bytes": by_route[route]} for route in sorted(by_route)]:
        db.execute(add, rows)


def recount(store: Store, route: str) -> None:
    """For samples that were added or erased by hand, or by an older replica during an upgrade."""
    real = sa.select(sa.func.sum(SAMPLE_BYTES)).where(samples.c.route == route)
    noted = sa.select(sample_sizes.c.size_bytes).filter_by(route=route)
    real_bytes, noted_bytes = (sa.func.coalesce(it.scalar_subquery(), 0) for it in (real, noted))
    # One statement sees both at one moment, whatever else is being written.
    drift = sa.select(real_bytes - noted_bytes)
    with store.read() as db:
        if not db.scalar(drift):
            return
    with store.write(lock="recount") as db:
        add_sizes(db, [(route, int(db.scalar(drift) or 0))])
