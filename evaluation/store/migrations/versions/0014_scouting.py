"""Trials that share one chance of a false pass, and the requests that a prompt was tuned on."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("trials", sa.Column("scouted_at", sa.Double))
    op.add_column("trials", sa.Column("risk_share", sa.Double, nullable=False, server_default="1"))
    op.create_table(
        "tuned_requests",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_tuned_requests"),
    )
