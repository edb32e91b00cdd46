"""Tables of the watch. An evaluator keeps nothing in memory, so any may take over from another."""

import sqlalchemy as sa

from understudy.evaluation.store.tables import RowId, metadata

watch_states = sa.Table(
    "watch_states",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# A row for as long as the alert is live.
alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("variant", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("since", sa.Double, nullable=False),
)

outbox = sa.Table(
    "notice_outbox",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("notice", sa.JSON, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("due_at", sa.Double, nullable=False),
)

heartbeats = sa.Table(
    "heartbeats",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
)
