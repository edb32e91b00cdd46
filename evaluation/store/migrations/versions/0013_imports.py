"""A sample may come from a log."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("samples", sa.Column("logged_at", sa.Float))
    op.create_index("ix_samples_route_logged_at", "samples", ["route", "logged_at"])
