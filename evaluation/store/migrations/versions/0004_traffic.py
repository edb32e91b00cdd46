"""Live traffic, feedback, detectors and alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _traffic()
    _watch()


def _row_id() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _traffic() -> None:
    op.create_table(
        "traffic_rollups",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("span_s", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("rollup", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "traffic_backlog",
        _row_id(),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("last_at", sa.Double, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("observations", sa.LargeBinary, nullable=False),
        sa.Index("ix_traffic_backlog_route_last_at_size", "route", "last_at", "size"),
    )
    op.create_table(
        "recent_requests",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("assigned", sa.Text, nullable=False),
        sa.Column("served_by", sa.Text),
        sa.Column("person", sa.Text),
        sa.Column("feedback_names", sa.JSON),
        sa.Index("ix_recent_requests_route_at", "route", "at"),
    )
    op.create_table(
        "feedback_inbox",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Boolean, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Index("ix_feedback_inbox_due_at", "due_at"),
    )
    op.create_table(
        "flag_shares",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("percents", sa.JSON, nullable=False),
    )


def _watch() -> None:
    op.create_table(
        "watch_states",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "alerts",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("variant", sa.Text, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )
    op.create_table(
        "notice_outbox",
        _row_id(),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("notice", sa.JSON, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
    )
    op.create_table(
        "heartbeats",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
    )
