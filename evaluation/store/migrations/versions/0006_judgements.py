"""Judges' scores on shadow pairs, and their reasoning."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "judgements",
        sa.Column("trial_id", sa.BigInteger, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("difference", sa.Double),
        sa.Column("problem", sa.Text, nullable=False, server_default=""),
        sa.Column("cost_usd", sa.Double, nullable=False, server_default="0"),
        sa.Column("outages", sa.Integer, nullable=False, server_default="0"),
        sa.Column("leased_to", sa.Text),
        sa.Column("leased_until", sa.Double, nullable=False, server_default="0"),
    )
    op.create_index(
        "ix_judgements_trial_id_fingerprint_state",
        "judgements",
        ["trial_id", "fingerprint", "state"],
    )
    op.create_table(
        "trial_judges",
        sa.Column("trial_id", sa.BigInteger, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
    )
    sample = sa.ForeignKey("samples.id", ondelete="CASCADE")
    op.create_table(
        "judge_reasoning",
        sa.Column("sample_id", sa.BigInteger, sample, primary_key=True),
        sa.Column("trial_id", sa.BigInteger, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("reasoning", sa.LargeBinary, nullable=False),
    )
