"""Tables of the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "ledgers",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("state", sa.Text, nullable=False),
    )
    op.create_table(
        "ledger_routes",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("ledger_id", sa.Integer, nullable=False),
    )
    op.create_table(
        "ledger_selectors",
        sa.Column("selector", sa.Text, primary_key=True),
        sa.Column("route", sa.Text, nullable=False),
    )
    op.create_table(
        "ledger_changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("ledger_id", sa.Integer, nullable=False),
        sa.Column("at", sa.Float, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("route", "kind")),
        *(sa.Column(name, sa.Text) for name in ("variant", "fingerprint")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("who", "why", "evidence")),
    )
    op.create_index("ix_ledger_changes_ledger_id", "ledger_changes", ["ledger_id"])
