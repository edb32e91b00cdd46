"""Tables of live traffic. Each is pruned by whoever writes it, so none grows without limit."""

import sqlalchemy as sa

from understudy.evaluation.store.tables import RowId, metadata

rollups = sa.Table(
    "traffic_rollups",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("span_s", sa.Integer, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("rollup", sa.LargeBinary, nullable=False),
)

# A row holds many observations: a row each would cost a gateway more than serving them did.
backlog = sa.Table(
    "traffic_backlog",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("last_at", sa.Double, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("observations", sa.LargeBinary, nullable=False),
    sa.Index(None, "route", "last_at", "size"),
)

recent_requests = sa.Table(
    "recent_requests",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("assigned", sa.Text, nullable=False),
    sa.Column("served_by", sa.Text),
    sa.Column("person", sa.Text),
    # The names of the feedback that has been counted for it.
    sa.Column("feedback_names", sa.JSON),
    sa.Index(None, "route", "at"),
)

feedback_inbox = sa.Table(
    "feedback_inbox",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Boolean, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("due_at", sa.Double, nullable=False, index=True),
)

flag_shares = sa.Table(
    "flag_shares",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("percents", sa.JSON, nullable=False),
)
