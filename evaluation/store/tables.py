"""What all of the store's tables share. Each subject defines its own beside its queries."""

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
