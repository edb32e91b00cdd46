"""The tables of samples."""

import sqlalchemy as sa

from understudy.evaluation.store.tables import RowId, metadata

# Held while samples are added, which makes PostgreSQL commit their ids in order.
SAMPLES_LOCK = "samples"

samples = sa.Table(
    "samples",
    metadata,
    # Committed in order and never reused, so a trial needs only the last one that it has seen.
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text, nullable=False, unique=True),
    sa.Column("at", sa.Float, nullable=False),
    sa.Column("expires_at", sa.Float, nullable=False, index=True),
    sa.Column("user_hash", sa.Text, index=True),
    sa.Column("request_hash", sa.Text, nullable=False),
    sa.Column("turns_hash", sa.Text, nullable=False, index=True),
    sa.Column("conversation_hash", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    # An `Exchange` as JSON.
    sa.Column("exchange", sa.LargeBinary, nullable=False),
    sa.Index(None, "route", "id"),
    sa.Index(None, "route", "at"),
    sqlite_autoincrement=True,
)

# What became of each sampled request: `kept`, or the reason why not.
sample_counts = sa.Table(
    "sample_counts",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("result", sa.Text, primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
)
