"""Migrates a store forwards, and leaves alone one that a newer release has written."""

from pathlib import Path

import sqlalchemy as sa

from understudy.policies.errors import ConfigError

_MIGRATIONS = Path(__file__).parent / "migrations"


def is_current(db: sa.Connection, store_name: str) -> bool:
    # Revisions are named by their files' numbers, which spares every command Alembic's import.
    known = sorted(file.name[:4] for file in _MIGRATIONS.glob("versions/[0-9]*.py"))
    if not sa.inspect(db).has_table("understudy_version"):
        return False
    revision = db.scalar(sa.text("SELECT version_num FROM understudy_version"))
    if revision not in known:
        raise ConfigError(
            f"{store_name} was written by a newer Understudy (store version {revision}; this "
            f"release knows up to {known[-1]}). It was left untouched. Upgrade Understudy."
        )
    return bool(revision == known[-1])


def upgrade(db: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
