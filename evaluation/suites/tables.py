"""The tables of saved runs. JSON is kept as bytes, since an answer may hold a NUL."""

import sqlalchemy as sa

from understudy.evaluation.store.tables import metadata

suite_runs = sa.Table(
    "suite_runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("suite", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    # Compressed with zlib.
    sa.Column("report", sa.LargeBinary, nullable=False),
    sa.Index(None, "suite", "started_at"),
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
