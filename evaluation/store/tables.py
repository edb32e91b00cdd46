"""Every table of the store. Each is pruned by whoever writes it.

JSON is kept as text or bytes, since a prompt or an answer may hold a NUL, which jsonb refuses.
"""

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

# SQLite numbers rows by itself only in a column declared INTEGER.
RowId = sa.BigInteger().with_variant(sa.Integer, "sqlite")

secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

# The learned hedge times' evidence, so that a restart does not begin again from 10 s.
hedge_timings = sa.Table(
    "hedge_timings",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("streamed", sa.Boolean, primary_key=True),
    sa.Column("recent_ms", sa.JSON, nullable=False),
)


ledgers = sa.Table(
    "ledgers",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("state", sa.Text, nullable=False),
)

ledger_routes = sa.Table(
    "ledger_routes",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("ledger_id", sa.Integer, nullable=False),
)

ledger_selectors = sa.Table(
    "ledger_selectors",
    metadata,
    sa.Column("selector", sa.Text, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
)

ledger_changes = sa.Table(
    "ledger_changes",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("ledger_id", sa.Integer, nullable=False, index=True),
    sa.Column("at", sa.Float, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("variant", sa.Text),
    sa.Column("fingerprint", sa.Text),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("why", sa.Text, nullable=False),
    sa.Column("evidence", sa.Text, nullable=False),
)


# Held while samples are added, which makes PostgreSQL commit their ids in order.
SAMPLES_LOCK = "samples"

samples = sa.Table(
    "samples",
    metadata,
    # Committed in order and never reused, so a trial needs only the last one that it has seen.
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("request_id", sa.Text, nullable=False, unique=True),
    sa.Column("at", sa.Float, nullable=False),
    sa.Column("expires_at", sa.Float, nullable=False, index=True),
    sa.Column("user_hash", sa.Text, index=True),
    sa.Column("request_hash", sa.Text, nullable=False),
    sa.Column("turns_hash", sa.Text, nullable=False, index=True),
    sa.Column("conversation_hash", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    # An `Exchange` as JSON.
    sa.Column("exchange", sa.LargeBinary, nullable=False),
    # The assigned variant's own, where the caller got another's answer.
    sa.Column("first_choice_outcome", sa.Text),
    # What its call site is found from.
    sa.Column("signature", sa.LargeBinary),
    # Random. A conversation's lowest is the turn that stands for it.
    sa.Column("draw", sa.Double, nullable=False, server_default="0.5"),
    # These two are from its `Choice`.
    sa.Column("stands_for", sa.Integer, nullable=False, server_default="1"),
    sa.Column("site_rank", sa.Integer),
    # Of an imported one: when it was sent, or 0 where its log does not say.
    sa.Column("logged_at", sa.Float),
    sa.Index(None, "route", "site_rank"),
    sa.Index(None, "route", "logged_at"),
    sa.Index(None, "conversation_hash", "draw"),
    sa.Index(None, "route", "id"),
    sa.Index(None, "route", "at"),
    sqlite_autoincrement=True,
)

# A `SiteRecord` in each row.
site_records = sa.Table(
    "site_records",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("at", sa.Float, nullable=False, index=True),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index(None, "route", "id"),
)

# The requests in a route's imported logs, by the day since 1970.
logged_days = sa.Table(
    "logged_days",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("day", sa.BigInteger, primary_key=True),
    sa.Column("first_at", sa.Double, nullable=False),
    sa.Column("last_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("hashes", sa.LargeBinary, nullable=False),
)

# What each route's samples take, which would be slow to add up.
sample_sizes = sa.Table(
    "sample_sizes",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("size_bytes", sa.BigInteger, nullable=False),
)

# What became of each sampled request: `kept`, or the reason why not.
sample_counts = sa.Table(
    "sample_counts",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("result", sa.Text, primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
)


# The requests that those stand for, by the hour: for the share of a trial's time that was never
# scored.
sample_hours = sa.Table(
    "sample_hours",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("result", sa.Text, primary_key=True),
    sa.Column("hour", sa.BigInteger, primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
    sa.Column("last_at", sa.Double, nullable=False),
)

# Whole nanodollars, so that reserving and releasing leave no remainder.
spend_days = sa.Table(
    "spend_days",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    # UTC, as YYYY-MM-DD.
    sa.Column("day", sa.Text, primary_key=True),
    sa.Column("settled_nanousd", sa.BigInteger, nullable=False),
    sa.Column("reserved_nanousd", sa.BigInteger, nullable=False),
    sa.Column("at_cap", sa.Boolean, nullable=False),
)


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
    # A `StoredNeeds` as JSON.
    sa.Column("needs", sa.LargeBinary),
    # The trials of one search have one time, and divide one chance of a false pass.
    sa.Column("scouted_at", sa.Double),
    sa.Column("risk_share", sa.Double, nullable=False, server_default="1"),
)

# A candidate's next trial takes only samples that are newer than this.
trial_cutoffs = sa.Table(
    "trial_cutoffs",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("candidate_fingerprint", sa.Text, primary_key=True),
    sa.Column("at", sa.Float, nullable=False),
)

# The request and conversation hashes of the samples that a prompt was tuned on.
tuned_requests = sa.Table(
    "tuned_requests",
    metadata,
    sa.Column("hash", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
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
    sa.Column("signature", sa.LargeBinary),
    # Its sample was not drawn like the rest, so it would bias any rate over the whole route.
    sa.Column("is_for_site", sa.Boolean, nullable=False, server_default=sa.false()),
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


# A row for each scored pair that a judge has taken. Holds no text, and outlives the samples.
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
    # The kind of control that went with it, and the judge's score on that, from -1 to 1.
    sa.Column("control", sa.Text),
    sa.Column("caught", sa.Double),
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

# What a person made of a pair. Holds no text, and outlives the samples as the judge's mark does.
votes = sa.Table(
    "votes",
    metadata,
    sa.Column("trial_id", sa.BigInteger, sa.ForeignKey(trials.c.id), primary_key=True),
    # The pair's own.
    sa.Column("position", sa.BigInteger, primary_key=True),
    # 1 where the candidate's answer is the worse, -1 where it is the better, and 0 for a tie.
    sa.Column("difference", sa.Integer, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
)


suite_runs = sa.Table(
    "suite_runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("suite", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    # Compressed with zlib.
    sa.Column("report", sa.LargeBinary, nullable=False),
    sa.Column("conversation_bytes", sa.BigInteger, nullable=False, server_default="0"),
    # Its cases that were made from samples, and still have their text. Null from release 0.1.0.
    sa.Column("sample_cases", sa.JSON(none_as_null=True)),
    sa.Index(None, "suite", "started_at"),
)

suite_conversations = sa.Table(
    "suite_conversations",
    metadata,
    sa.Column(
        "run_id", sa.Text, sa.ForeignKey(suite_runs.c.id, ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("case_hash", sa.Text, primary_key=True),
    # Each model's and each trial's, as JSON compressed with zlib.
    sa.Column("conversations", sa.LargeBinary, nullable=False),
)

# Each variant's latest complete live run on one state of a suite. It outlives the run's report.
suite_evidence = sa.Table(
    "suite_evidence",
    metadata,
    sa.Column("suite_digest", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("scores", sa.LargeBinary, nullable=False),
)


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
    # What the caller got, why, and from which provider. Null in rows of release 0.1.0.
    sa.Column("outcome", sa.Text),
    sa.Column("failure", sa.Text),
    sa.Column("provider", sa.Text),
    # The assigned variant's own, where another one answered.
    sa.Column("own_outcome", sa.Text),
    sa.Column("own_provider", sa.Text),
    sa.Column("site", sa.Text),
    sa.Column("latency_ms", sa.Integer),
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


watch_states = sa.Table(
    "watch_states",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# A row for as long as the alert is live.
alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("route", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("variant", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("since", sa.Double, nullable=False),
    sa.Column("model", sa.Text, nullable=False, server_default=""),
    sa.Column("causes", sa.JSON, nullable=False, server_default="[]"),
)

past_alerts = sa.Table(
    "past_alerts",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False, index=True),
    sa.Column("alert", sa.JSON, nullable=False),
    sa.Column("until", sa.Double, nullable=False),
)

outbox = sa.Table(
    "notice_outbox",
    metadata,
    sa.Column("id", RowId, primary_key=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("notice", sa.JSON, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Column("leased_to", sa.Text),
)

gateways = sa.Table(
    "gateways",
    metadata,
    # New at each start.
    sa.Column("id", sa.Text, primary_key=True),
    # Its host's name and serving port, until it begins to stop.
    sa.Column("address", sa.Text),
    sa.Column("pid", sa.Integer),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("last_batch", sa.Text),
    sa.Column("caught_up_at", sa.Double, nullable=False),
    # By route: how far back its open requests then went.
    sa.Column("open_since", sa.LargeBinary),
)

heartbeats = sa.Table(
    "heartbeats",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
)
