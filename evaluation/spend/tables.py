"""The table of shadow spend."""

import sqlalchemy as sa

from understudy.evaluation.store.tables import metadata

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
