"""Votes on pairs, the whole conversations of saved runs, and how each request went."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "votes",
        sa.Column("trial_id", sa.BigInteger, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("difference", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_table(
        "suite_conversations",
        sa.Column(
            "run_id", sa.Text, sa.ForeignKey("suite_runs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("case_hash", sa.Text, primary_key=True),
        sa.Column("conversations", sa.LargeBinary, nullable=False),
    )
    op.add_column(
        "suite_runs",
        sa.Column("conversation_bytes", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.add_column("suite_runs", sa.Column("sample_cases", sa.JSON(none_as_null=True)))
    for name in ("outcome", "own_outcome", "failure", "provider", "own_provider", "site"):
        op.add_column("recent_requests", sa.Column(name, sa.Text))
    op.add_column("recent_requests", sa.Column("latency_ms", sa.Integer))
