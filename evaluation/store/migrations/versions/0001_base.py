"""The hash key and the learned hedge times."""

from secrets import token_hex

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    secrets = op.create_table(
        "secrets",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.bulk_insert(secrets, [{"name": "hash_key", "value": token_hex(32)}])
    op.create_table(
        "hedge_timings",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("streamed", sa.Boolean, primary_key=True),
        sa.Column("recent_ms", sa.JSON, nullable=False),
    )
