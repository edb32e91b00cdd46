"""Notices are leased as pairs are."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("notice_outbox", sa.Column("leased_to", sa.Text))
