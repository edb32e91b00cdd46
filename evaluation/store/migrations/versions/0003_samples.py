"""Samples, trials with their pairs, and shadow spend."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ROW_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _create_samples()
    _create_trials()
    _create_pairs()
    op.create_table(
        "spend_days",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("day", sa.Text, primary_key=True),
        sa.Column("settled_nanousd", sa.BigInteger, nullable=False),
        sa.Column("reserved_nanousd", sa.BigInteger, nullable=False),
        sa.Column("at_cap", sa.Boolean, nullable=False),
    )


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, list(columns))


def _create_samples() -> None:
    op.create_table(
        "samples",
        sa.Column("id", _ROW_ID, primary_key=True),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("at", sa.Float, nullable=False),
        sa.Column("expires_at", sa.Float, nullable=False),
        sa.Column("user_hash", sa.Text),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("turns_hash", sa.Text, nullable=False),
        sa.Column("conversation_hash", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("exchange", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("request_id", name="uq_samples_request_id"),
        sqlite_autoincrement=True,
    )
    for column in ("expires_at", "user_hash", "turns_hash"):
        _index("samples", column)
    _index("samples", "route", "id")
    _index("samples", "route", "at")
    op.create_table(
        "sample_counts",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("result", sa.Text, primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
    )


def _create_trials() -> None:
    op.create_table(
        "trials",
        sa.Column("id", _ROW_ID, primary_key=True),
        sa.Column("route", sa.Text, nullable=False),
        sa.Column("incumbent_fingerprint", sa.Text, nullable=False),
        sa.Column("candidate_fingerprint", sa.Text, nullable=False),
        sa.Column("rule", sa.Text, nullable=False),
        sa.Column("incumbent", sa.LargeBinary, nullable=False),
        sa.Column("candidate", sa.LargeBinary, nullable=False),
        sa.Column("started_at", sa.Float, nullable=False),
        sa.Column("ended_at", sa.Float),
        sa.Column("samples_since", sa.Float, nullable=False),
        sa.Column("samples_before", sa.BigInteger, nullable=False),
        sa.Column("last_sample_id", sa.BigInteger, nullable=False),
        sa.Column("next_position", sa.BigInteger, nullable=False),
        sa.Column("stopped_at", sa.Float),
        sa.Column("stop_cause", sa.Text),
        sa.Column("stop_fix", sa.Text),
    )
    _index("trials", "route")
    op.create_table(
        "trial_cutoffs",
        sa.Column("route", sa.Text, primary_key=True),
        sa.Column("candidate_fingerprint", sa.Text, primary_key=True),
        sa.Column("at", sa.Float, nullable=False),
    )


def _create_pairs() -> None:
    op.create_table(
        "pairs",
        sa.Column("trial_id", sa.BigInteger, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("sample_id", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("user_hash", sa.Text),
        sa.Column("request_hash", sa.Text),
        sa.Column("conversation_hash", sa.Text),
        sa.Column("leased_to", sa.Text),
        sa.Column("leased_until", sa.Float, nullable=False, server_default="0"),
        sa.Column("outages", sa.Integer, nullable=False, server_default="0"),
        sa.Column("obstacle_hash", sa.Text),
        sa.Column("scores", sa.LargeBinary),
        sa.Column("incumbent_cost_usd", sa.Float),
        sa.Column("candidate_cost_usd", sa.Float),
    )
    _index("pairs", "sample_id")
    _index("pairs", "trial_id", "state", "position")
    for column in ("user_hash", "request_hash", "conversation_hash"):
        _index("pairs", column, "trial_id")
    sample = sa.ForeignKey("samples.id", ondelete="CASCADE")
    op.create_table(
        "pair_answers",
        sa.Column("sample_id", sa.BigInteger, sample, primary_key=True),
        sa.Column("trial_id", sa.BigInteger, primary_key=True),
        sa.Column("answers", sa.LargeBinary, nullable=False),
    )
