"""The ledger's tables. JSON is kept as text, since a prompt may hold what jsonb refuses."""

import sqlalchemy as sa

from understudy.evaluation.store.tables import RowId, metadata

ledgers = sa.Table(
    "ledgers",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("state", sa.Text, nullable=False),
)

ledger_routes = sa.Table(
    "ledger_routes",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("ledger_id", sa.Integer, nullable=False),
)

ledger_selectors = sa.Table(
    "ledger_selectors",
    metadata,
    sa.Column("selector", sa.Text, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
)

ledger_changes = sa.Table(
    "ledger_changes",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("ledger_id", sa.Integer, nullable=False, index=True),
    sa.Column("at", sa.Float, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("variant", sa.Text),
    sa.Column("fingerprint", sa.Text),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("why", sa.Text, nullable=False),
    sa.Column("evidence", sa.Text, nullable=False),
)
