"""The store on PostgreSQL, directly or through a pooler in transaction mode.

Such a pooler gives each transaction whichever connection is free, so nothing may outlive one: no
prepared statement, no setting and no lock. And a replica can vanish inside a transaction, so each
has time limits that the server keeps.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from understudy.evaluation.store.tables import gateways, metadata
from understudy.policies.errors import ConfigError


class TimeLimits(NamedTuple):
    lock_s: float
    # Between one statement and the next.
    idle_s: float
    statement_s: float


# A lock is waited for longer than a replica that has vanished can hold it.
WRITING = TimeLimits(lock_s=7, idle_s=5, statement_s=20)
_READING = TimeLimits(lock_s=15, idle_s=30, statement_s=20)
# Migrations, and the rewriting of tables.
_LONG = TimeLimits(lock_s=30, idle_s=30, statement_s=3600)
# After a statement's limit, so that the server's own word comes first.
_SILENCE_MARGIN_S = 3

_CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_LOCK_NOT_AVAILABLE, _READ_ONLY = "55P03", "25006"

# The server's own limit does not run inside a statement, nor after a pipeline of them. So each
# transaction also puts that limit in its name, and whoever waits for a lock in vain enforces it.
_END_SILENT_HOLDERS = sa.text("""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
      AND wait_event IN ('ClientRead', 'ClientWrite')
      AND now() - state_change
        > CAST(substring(application_name, '^understudy, idle (.+)') AS interval)
""")
_SIZE = sa.text("""
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relkind = 'r' AND relname = ANY(:tables) AND pg_table_is_visible(oid)
""")


class PostgresBackend:
    def __init__(self, url: sa.URL, options: Mapping[str, Any]) -> None:
        try:
            from understudy.evaluation.store import postgres_driver
        except ImportError:
            raise ConfigError(
                "A PostgreSQL store needs the `postgres` extra. Install Understudy with [postgres]."
            ) from None
        postgres_driver.check_parameters(url.query)
        defaults = {key: it for key, it in _CONNECTION_DEFAULTS.items() if key not in url.query}
        self.engine = sa.create_engine(url, connect_args=defaults, **options)
        sa.event.listen(self.engine, "do_connect", postgres_driver.connect)
        sa.event.listen(self.engine, "handle_error", _leave_a_standby)

    def create(self) -> None:
        """The database is its owner's to create."""

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._begin(_READING) as db:
            yield db

    @contextmanager
    def write(self, lock: str | None, *, is_long: bool = False) -> Iterator[sa.Connection]:
        try:
            with self._begin(_LONG if is_long else WRITING) as db:
                if lock:
                    db.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(lock.encode()))))
                yield db
                db.commit()
        except sa.exc.OperationalError as error:
            if _state_of(error.orig) == _LOCK_NOT_AVAILABLE:
                with suppress(sa.exc.SQLAlchemyError), self.read() as db:
                    db.execute(_END_SILENT_HOLDERS)
            raise

    def check_writable(self) -> None:
        """Raises StoreError, within seconds, with what keeps a gateway from writing."""
        with self._begin(WRITING._replace(lock_s=1)) as db:
            db.execute(gateways.delete().where(sa.false()))

    def size_bytes(self) -> int:
        with self.read() as db:
            return int(db.scalar(_SIZE, {"tables": list(metadata.tables)}) or 0)

    def keep_reserve(self) -> None:
        """The disk is the server's."""

    def release_reserve(self) -> None:
        pass

    def empty_log(self) -> bool:
        return True

    def rewrite(self, tables: Collection[sa.Table]) -> bool:
        """Drops the bytes of deleted rows, and gives their space back."""
        for table in tables:
            # As VACUUM FULL does, which cannot run in a transaction and so under its limits.
            with self.write(None, is_long=True) as db:
                index = db.scalar(_PRIMARY_INDEX, {"table": table.name})
                db.exec_driver_sql(f"CLUSTER {table.name} USING {index}")
        return True

    def _begin(self, limits: TimeLimits) -> sa.Connection:
        db = self.engine.connect()
        try:
            return _limited(db, limits)
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
        # It died while it lay in the pool, which has now been emptied.
        return _limited(self.engine.connect(), limits)


_PRIMARY_INDEX = sa.text(
    "SELECT indexrelid::regclass FROM pg_index"
    " WHERE indrelid = CAST(:table AS regclass) AND indisprimary"
)


def _limited(db: sa.Connection, limits: TimeLimits) -> sa.Connection:
    driver: Any = db.connection.driver_connection
    try:
        driver.silence_limit_s = limits.lock_s + _SILENCE_MARGIN_S
        db.exec_driver_sql(
            f"SET LOCAL lock_timeout = '{limits.lock_s}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{limits.idle_s}s';"
            f"SET LOCAL statement_timeout = '{limits.statement_s}s';"
            f"SET LOCAL application_name = 'understudy, idle {limits.idle_s}s'"
        )
        driver.silence_limit_s = limits.statement_s + _SILENCE_MARGIN_S
    except BaseException:
        db.close()
        raise
    return db


def _leave_a_standby(context: sa.engine.ExceptionContext) -> None:
    """After a failover, only a new connection finds the server that takes writes."""
    if _state_of(context.original_exception) == _READ_ONLY:
        context.is_disconnect = True


def _state_of(error: BaseException | None) -> str | None:
    return getattr(error, "sqlstate", None)
