"""Alembic's entry point. It runs inside the transaction that `Store.prepare` holds."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="understudy_version"
)
context.run_migrations()
