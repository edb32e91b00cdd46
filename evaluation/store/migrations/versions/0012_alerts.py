"""An alert's model and proven causes, the alerts that have cleared, and open requests."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("alerts", sa.Column("model", sa.Text, nullable=False, server_default=""))
    op.add_column("alerts", sa.Column("causes", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("gateways", sa.Column("open_since", sa.LargeBinary))
    op.create_table(
        "past_alerts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("route", sa.Text, nullable=False, index=True),
        sa.Column("alert", sa.JSON, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
    )
