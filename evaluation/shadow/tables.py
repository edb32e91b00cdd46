"""The tables of trials and their pairs."""

import sqlalchemy as sa

from understudy.evaluation.samples.tables import samples
from understudy.evaluation.store.tables import RowId, metadata

# A pair's state is one of these two, or the reason why it was skipped.
WAITING, SCORED = "waiting", "scored"
# Held by whatever adds pairs, settles them or erases their samples.
PAIRS_LOCK = "pairs"

trials = sa.Table(
    "trials",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False, index=True),
    sa.Column("incumbent_fingerprint", sa.Text, nullable=False),
    sa.Column("candidate_fingerprint", sa.Text, nullable=False),
    sa.Column("rule", sa.Text, nullable=False),
    # Each a `Variant` as JSON.
    sa.Column("incumbent", sa.LargeBinary, nullable=False),
    sa.Column("candidate", sa.LargeBinary, nullable=False),
    sa.Column("started_at", sa.Float, nullable=False),
    sa.Column("ended_at", sa.Float),
    sa.Column("samples_since", sa.Float, nullable=False),
    # How many of the route's samples, ever kept, are no part of this trial.
    sa.Column("samples_before", sa.BigInteger, nullable=False),
    sa.Column("last_sample_id", sa.BigInteger, nullable=False),
    sa.Column("next_position", sa.BigInteger, nullable=False),
    sa.Column("stopped_at", sa.Float),
    sa.Column("stop_cause", sa.Text),
    sa.Column("stop_fix", sa.Text),
)

# A candidate's next trial takes only samples that are newer than this.
trial_cutoffs = sa.Table(
    "trial_cutoffs",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("candidate_fingerprint", sa.Text, primary_key=True),
    sa.Column("at", sa.Float, nullable=False),
)

# Holds no text, and outlives the samples.
pairs = sa.Table(
    "pairs",
    metadata,
    sa.Column("trial_id", sa.BigInteger, sa.ForeignKey(trials.c.id), primary_key=True),
    # Given before the pair is replayed, and never changed.
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("sample_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("user_hash", sa.Text),
    sa.Column("request_hash", sa.Text),
    sa.Column("conversation_hash", sa.Text),
    sa.Column("leased_to", sa.Text),
    sa.Column("leased_until", sa.Float, nullable=False, server_default="0"),
    sa.Column("outages", sa.Integer, nullable=False, server_default="0"),
    sa.Column("obstacle_hash", sa.Text),
    # A `Pair` as MessagePack.
    sa.Column("scores", sa.LargeBinary),
    sa.Column("incumbent_cost_usd", sa.Float),
    sa.Column("candidate_cost_usd", sa.Float),
    sa.Index(None, "trial_id", "state", "position"),
    sa.Index(None, "user_hash", "trial_id"),
    sa.Index(None, "request_hash", "trial_id"),
    sa.Index(None, "conversation_hash", "trial_id"),
)

pair_answers = sa.Table(
    "pair_answers",
    metadata,
    sa.Column(
        "sample_id",
        sa.BigInteger,
        sa.ForeignKey(samples.c.id, ondelete="CASCADE"),
        primary_key=True,
    ),
    sa.Column("trial_id", sa.BigInteger, primary_key=True),
    # The incumbent's `Answer` and the candidate's, as a JSON array.
    sa.Column("answers", sa.LargeBinary, nullable=False),
)
