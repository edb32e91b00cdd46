"""What each gateway last wrote, the size of each route's samples, and which trials need them."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "gateways",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("address", sa.Text),
        sa.Column("pid", sa.Integer),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("last_batch", sa.Text),
        sa.Column("caught_up_at", sa.Double, nullable=False),
    )
    op.create_table(
        "sample_sizes",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("size_bytes", sa.BigInteger, nullable=False),
    )
    op.execute(
        "INSERT INTO sample_sizes SELECT route, sum(length(exchange) + 700"
        " + (SELECT coalesce(sum(length(answers)), 0) FROM pair_answers WHERE sample_id = id)"
        " + (SELECT coalesce(sum(length(reasoning)), 0) FROM judge_reasoning WHERE sample_id = id)"
        ") FROM samples GROUP BY route"
    )
    op.add_column("trials", sa.Column("needs", sa.LargeBinary))
    op.add_column(
        "samples", sa.Column("stands_for", sa.Integer, nullable=False, server_default="1")
    )
    op.add_column("samples", sa.Column("site_rank", sa.Integer))
    op.create_index("ix_samples_route_site_rank", "samples", ["route", "site_rank"])
    op.add_column(
        "pairs", sa.Column("is_for_site", sa.Boolean, nullable=False, server_default=sa.false())
    )
