"""A sample may come from a log, and call sites are seen in requests that are not sampled."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("samples", sa.Column("logged_at", sa.Float))
    op.create_index("ix_samples_route_logged_at", "samples", ["route", "logged_at"])
    op.create_table(
        "site_records",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("at", sa.Float, nullable=False, index=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_site_records_route_id", "site_records", ["route", "id"])
    op.create_table(
        "logged_days",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("first_at", sa.Double, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("hashes", sa.LargeBinary, nullable=False),
    )
