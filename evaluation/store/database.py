"""Opens the store, brings it up to date, and gives transactions that mean the same on SQLite
and on PostgreSQL."""

import hashlib
import hmac
import os
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from understudy.evaluation.store.tables import secrets
from understudy.policies import jsonio
from understudy.policies.errors import ConfigError

# What to catch where work must go on while the store is locked, full or away.
StoreError = sa.exc.SQLAlchemyError

_LOCK_WAIT_S = 10
# A host that vanishes without a reset would otherwise hold a query for a quarter of an hour.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


_MIGRATIONS = Path(__file__).parent / "migrations"


class Store:
    """Every call blocks, so an event loop makes them in a thread."""

    def __init__(self, url: str) -> None:
        """Connects to nothing yet: call `prepare` first."""
        self._url = _parsed(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(self._url) if self.is_sqlite else _postgres_engine(self._url)

    def __str__(self) -> str:
        return self._url.set(query={}).render_as_string(hide_password=True)

    def prepare(self) -> None:
        """Creates or migrates the store. Safe when several processes start together."""
        if self.is_sqlite:
            _create_for_owner_only(Path(self._url.database or ""))
        with self.read() as db:
            if is_current(db, str(self)):
                return
        with self.write(lock="migrations") as db:
            upgrade(db)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.engine.connect() as db:
            yield db

    @contextmanager
    def write(self, lock: str | None = None) -> Iterator[sa.Connection]:
        """One transaction. Those that name the same `lock` run one at a time, on any machine."""
        with self.engine.begin() as db:
            if self.is_sqlite:
                # A transaction that reads first could not wait for the write lock later.
                db.exec_driver_sql("BEGIN IMMEDIATE")
            elif lock:
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(lock.encode()))))
            yield db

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


def upsert(db: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if db.dialect.name == "sqlite" else postgresql.insert(table)


def is_outage(error: Exception) -> bool:
    """Whether the same work may succeed later: the store is locked, full or away."""
    return isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.TimeoutError)


def store_problem(error: StoreError) -> str:
    """The database's own first line. The rest can quote a row."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _parsed(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed and parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed and parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return parsed
    raise ConfigError("The store should be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")


def _engine(url: sa.URL, **options: Any) -> sa.Engine:
    # Without `hide_parameters`, an error would quote the row that was being written.
    return sa.create_engine(
        url,
        hide_parameters=True,
        json_serializer=lambda value: jsonio.encode(value).decode(),
        **options,
    )


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = _engine(url, connect_args={"timeout": _LOCK_WAIT_S, "isolation_level": None})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        for pragma in ("synchronous = NORMAL", "secure_delete = ON", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    try:
        return _engine(url, pool_pre_ping=True, connect_args=_POSTGRES_TIMEOUTS)
    except ImportError:
        raise ConfigError(
            "A PostgreSQL store needs the `postgres` extra. Install Understudy with [postgres]."
        ) from None


def _create_for_owner_only(path: Path) -> None:
    """The file appears whole and already in WAL mode, which racing processes could not set."""
    if path.exists():
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent) as new, suppress(FileExistsError):
            with closing(sqlite3.connect(new.name)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
            # SQLite gives its WAL and index files the mode of this one, which is 0600.
            os.link(new.name, path)
    except OSError as error:
        raise ConfigError(f"{path}: cannot create the store: {error.strerror}.") from None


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
