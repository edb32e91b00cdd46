"""Opens the store, brings it up to date, and gives transactions that mean the same on SQLite
and on PostgreSQL."""

import hashlib
import hmac
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, cast

import sqlalchemy as sa

from understudy.evaluation.store.postgres import PostgresBackend
from understudy.evaluation.store.sqlite import SqliteBackend
from understudy.evaluation.store.tables import metadata, secrets
from understudy.evaluation.store.urls import parse_url, shown_url
from understudy.policies import jsonio
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

# What to catch where work must go on while the store is locked, full or away.
StoreError = sa.exc.SQLAlchemyError

_MIGRATIONS = Path(__file__).parent / "migrations"
_version = sa.Table(
    "understudy_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)
# Without `hide_parameters`, an error would quote the row that was being written.
_ENGINE_OPTIONS = {
    "hide_parameters": True,
    "json_serializer": lambda value: jsonio.encode(value).decode(),
}
# PostgreSQL's class of errors for a value past one of its limits, such as an index's row size.
_PAST_A_LIMIT = "54"


class Store:
    """Every call blocks, so an event loop makes them in a thread."""

    def __init__(self, url: str) -> None:
        """Connects to nothing yet: call `prepare` first."""
        self._url = parse_url(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        kind = SqliteBackend if self.is_sqlite else PostgresBackend
        self.backend: SqliteBackend | PostgresBackend = kind(self._url, _ENGINE_OPTIONS)
        self.engine = self.backend.engine

    def __str__(self) -> str:
        return shown_url(self._url)

    def prepare(self) -> None:
        """Creates or migrates the store. Safe when several processes start together."""
        self.backend.create()
        with self.read() as db:
            if is_current(db, str(self)):
                return
        with self.backend.write("migrations", is_long=True) as db:
            (upgrade if sa.inspect(db).has_table(_version.name) else _create)(db)

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self.backend.read()

    def write(self, lock: str | None = None) -> AbstractContextManager[sa.Connection]:
        """One transaction. Those that name the same `lock` run one at a time, on any machine.
        Do nothing slow inside it: PostgreSQL ends one that is idle for seconds."""
        return self.backend.write(lock)

    def on_error(self, count: Callable[[], object]) -> None:
        sa.event.listen(self.engine, "handle_error", lambda _: count())

    def keyed_hash(self, value: str) -> str:
        """Stands for a user or a request, and cannot be matched against another store's."""
        return hmac.digest(self._hash_key, value.encode(errors="replace"), hashlib.sha256)[
            :12
        ].hex()

    def close(self) -> None:
        self.engine.dispose()

    @cached_property
    def _hash_key(self) -> bytes:
        with self.read() as db:
            key = db.scalar(sa.select(secrets.c.value).where(secrets.c.name == "hash_key"))
        return bytes.fromhex(str(key))


def upsert(db: sa.Connection, table: sa.Table) -> "sqlite.Insert | postgresql.Insert":
    """An insert that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    dialect = import_module(f"sqlalchemy.dialects.{db.dialect.name}")
    return cast("sqlite.Insert | postgresql.Insert", dialect.insert(table))


def is_outage(error: Exception) -> bool:
    """Whether the same work may succeed later. It may, unless its own values are at fault: a store
    fails in more ways than anyone could list."""
    if isinstance(error, sa.exc.DBAPIError):
        is_too_large = str(getattr(error.orig, "sqlstate", "")).startswith(_PAST_A_LIMIT)
        return not (is_too_large or isinstance(error, sa.exc.DataError | sa.exc.IntegrityError))
    # What is left of `StatementError` is a value that could not be bound.
    return isinstance(error, StoreError) and not isinstance(error, sa.exc.StatementError)


def store_problem(error: StoreError) -> str:
    """The database's own first line. The rest can quote a row."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _revisions() -> list[str]:
    # They are named by their files' numbers, which spares every command Alembic's import.
    return sorted(file.name[:4] for file in _MIGRATIONS.glob("versions/[0-9]*.py"))


def _create(db: sa.Connection) -> None:
    """What the migrations would build, without Alembic, which would stay in a server's memory."""
    metadata.create_all(db, checkfirst=False)
    _version.create(db)
    db.execute(_version.insert().values(version_num=_revisions()[-1]))
    db.execute(secrets.insert().values(name="hash_key", value=token_hex(32)))


def is_current(db: sa.Connection, store_name: str) -> bool:
    if not sa.inspect(db).has_table(_version.name):
        return False
    known, revision = _revisions(), db.scalar(sa.select(_version))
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
