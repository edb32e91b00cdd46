"""The tables of judges' scores on shadow pairs."""

import sqlalchemy as sa

from understudy.evaluation.samples.tables import samples
from understudy.evaluation.shadow.tables import trials
from understudy.evaluation.store.tables import metadata

# One row for each scored pair of a trial, from its first. Holds no text, and outlives the samples.
judgements = sa.Table(
    "judgements",
    metadata,
    sa.Column("trial_id", sa.BigInteger, sa.ForeignKey(trials.c.id), primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
    # The pair's own.
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    # From -1 to 1. Above 0, the candidate's answer is the worse.
    sa.Column("difference", sa.Double),
    # Our own words for an error, or for what it waits on.
    sa.Column("problem", sa.Text, nullable=False, server_default=""),
    sa.Column("cost_usd", sa.Double, nullable=False, server_default="0"),
    sa.Column("outages", sa.Integer, nullable=False, server_default="0"),
    sa.Column("leased_to", sa.Text),
    sa.Column("leased_until", sa.Double, nullable=False, server_default="0"),
    sa.Index(None, "trial_id", "fingerprint", "state"),
)

# Each version of a judge that has been tried on a trial is one more chance of a false pass.
trial_judges = sa.Table(
    "trial_judges",
    metadata,
    sa.Column("trial_id", sa.BigInteger, sa.ForeignKey(trials.c.id), primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
)

judge_reasoning = sa.Table(
    "judge_reasoning",
    metadata,
    sa.Column(
        "sample_id",
        sa.BigInteger,
        sa.ForeignKey(samples.c.id, ondelete="CASCADE"),
        primary_key=True,
    ),
    sa.Column("trial_id", sa.BigInteger, primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
    # Sanitized, as UTF-8.
    sa.Column("reasoning", sa.LargeBinary, nullable=False),
)
