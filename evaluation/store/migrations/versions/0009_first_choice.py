"""A sample can be found by how its assigned variant did, before any rescue."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("samples", sa.Column("first_choice_outcome", sa.Text))
