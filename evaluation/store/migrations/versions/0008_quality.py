"""Call sites, one turn of each conversation, judges' controls, and skips by the hour."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("samples", sa.Column("signature", sa.LargeBinary))
    op.add_column("samples", sa.Column("draw", sa.Double, nullable=False, server_default="0.5"))
    op.create_index("ix_samples_conversation_hash_draw", "samples", ["conversation_hash", "draw"])
    op.add_column("pairs", sa.Column("signature", sa.LargeBinary))
    op.add_column("judgements", sa.Column("control", sa.Text))
    op.add_column("judgements", sa.Column("caught", sa.Double))
    op.create_table(
        "sample_hours",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("result", sa.Text, primary_key=True),
        sa.Column("hour", sa.BigInteger, primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
    )
    # Earlier skips have no time. They count for every trial that can still use earlier samples.
    copy = "INSERT INTO sample_hours SELECT route, result, :hour, requests, :at FROM sample_counts"
    op.execute(sa.text(copy).bindparams(hour=int(time.time() // 3600), at=time.time()))
    # A sample that is outdrawn is never replayed, so these too get their turn by chance.
    op.execute("UPDATE samples SET draw = (id * 2654435761 % 1000003) / 1000003.0")
