"""The store behind a pooler, across a failover, and with a replica that vanishes."""

import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

from tests.support.postgres import Link, Postgres, find_pgbouncer
from tests.support.programs import require
from tests.support.simulator import wait_until
from tests.support.traffic import NOON, OLD, attempt, request
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.live.rollups import Period, read_total
from understudy.evaluation.retention import purge
from understudy.evaluation.status.progress import read_progress
from understudy.evaluation.store import postgres as backend
from understudy.evaluation.store.database import Store, StoreError
from understudy.evaluation.store.urls import parse_url
from understudy.gateway.telemetry.buffer import WriteBuffer, in_records
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError


class Replica:
    """A gateway's way to the store."""

    def __init__(self, url):
        self.store = Store(url)
        self.store.prepare()
        self.buffer = WriteBuffer("requests", 100_000, self._record)

    def _record(self, records):
        record_requests(self.store, records, gateway=str(id(self)))

    def serve(self, count):
        self.buffer.add([request(OLD, attempt(OLD)) for _ in range(count)])

    def tries_to_write(self):
        with suppress(StoreError):
            self.buffer.write()
            return True

    @property
    def recorded(self):
        with self.store.read() as db:
            return read_total(db, "books", Period.HOUR, NOON).total().assigned

    def close(self):
        self.store.close()


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(backend, "WRITING", backend.TimeLimits(0.7, 0.5, 1))
    monkeypatch.setattr(backend, "_SILENCE_MARGIN_S", 0.1)


@pytest.fixture
def pooled_url(postgres):
    require(find_pgbouncer(), "PgBouncer")
    with postgres.pooler(pool_size=3) as port:
        yield postgres.new_database().replace(f":{postgres.port}/", f":{port}/")


def through(link, url):
    return sa.make_url(url).set(port=link.port).render_as_string()


def test_replicas_behind_a_pooler_lose_nothing_and_leave_nothing_set(pooled_url):
    with closing(Replica(f"{pooled_url}?pgbouncer=true")) as one, closing(Replica(pooled_url)) as b:
        for replica in [one, b] * 12:
            replica.serve(1)
            replica.buffer.write()

        assert one.recorded == 24
        assert purge(one.store).overwritten
        with one.store.engine.connect() as db:
            assert db.exec_driver_sql("SHOW statement_timeout").scalar() == "0"


@pytest.mark.parametrize(
    ("last_words", "extra_bytes"),
    [
        (b"SELECT pg_advisory_xact_lock", 2**30),
        (b"INSERT INTO traffic_rollups", 2**30),
        (b"INSERT INTO traffic_backlog", 400),
        (b"COMMIT", 9),
    ],
    ids=["after a statement", "after a pipeline", "inside one", "after its commit"],
)
def test_a_replica_that_goes_silent_in_a_write_holds_up_nobody_and_counts_once(
    pooled_url, hurried, last_words, extra_bytes
):
    with (
        closing(Link(sa.make_url(pooled_url).port)) as link,
        closing(Replica(pooled_url)) as healthy,
        closing(Replica(through(link, pooled_url))) as vanishing,
    ):
        vanishing.serve(50)
        link.go_silent_after(last_words, extra_bytes)
        writing = threading.Thread(target=vanishing.tries_to_write)
        writing.start()
        wait_until(lambda: link.is_silent)

        healthy.serve(5)
        wait_until(healthy.tries_to_write, 3)
        writing.join(5)
        assert not writing.is_alive()

        link.mend()
        vanishing.serve(1)
        wait_until(vanishing.tries_to_write)
        assert healthy.recorded == 56


def test_records_wait_out_a_read_only_spell_and_a_failover_which_status_tells_of():
    old = Postgres()
    name = old.new_database().rpartition("/")[2]
    new = Postgres(standby_of=old)
    both = f"postgres://postgres@127.0.0.1:{new.port},127.0.0.1:{old.port}/{name}"
    try:
        with closing(Replica(both)) as replica, closing(Replica(f"{old.url}/{name}")) as direct:
            direct.serve(1)
            direct.buffer.write()
            with old.read_only():
                wait_until(lambda: read_progress(direct.store, time.time())[1].problem)
                direct.serve(2)
                assert not direct.tries_to_write()
                assert "read-only" in read_progress(direct.store, time.time())[1].problem
            wait_until(direct.tries_to_write)

            old.stop()
            replica.serve(4)
            assert not replica.tries_to_write()
            new.promote()
            wait_until(replica.tries_to_write)
            assert replica.recorded == 7
    finally:
        old.remove()
        new.remove()


def test_only_the_record_at_fault_is_dropped(store):
    records = [request(OLD, attempt(OLD)) for _ in range(9)]
    records[4].latency_ms = float("nan")
    buffer = WriteBuffer("requests", 1000, lambda batch: record_requests(store, batch))

    buffer.add(records)
    buffer.write()

    with store.read() as db:
        assert read_total(db, "books", Period.HOUR, NOON).total().assigned == 8


def test_any_other_error_of_the_store_is_waited_out(store_url):
    with closing(Replica(store_url)) as replica:
        replica.serve(3)
        for names in ("traffic_rollups RENAME TO away", "away RENAME TO traffic_rollups"):
            with replica.store.write() as db:
                db.exec_driver_sql(f"ALTER TABLE {names}")
            replica.tries_to_write()

        assert replica.recorded == 3


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ("postgresql+psycopg://u:p@h/d", {}),
        ("postgresql+asyncpg://u:p@h/d?ssl=require", {"sslmode": "require"}),
        ("postgres://u:p@h:6543/d?pgbouncer=true&connection_limit=1&schema=public", {}),
        ("postgres://u:p@h/d?sslmode=verify-full&supa=base-pooler.x", {"sslmode": "verify-full"}),
        ("postgresql://u:p@h/d?channel_binding=require", {"channel_binding": "require"}),
        (
            "postgresql://u:p@a,[::1]:5433/d",
            {"host": "a,::1", "port": "5432,5433", "target_session_attrs": "read-write"},
        ),
        ("postgresql://u:p,q/r@h/d", {}),
    ],
)
def test_urls_are_taken_as_hosts_hand_them_out(given, query):
    store = Store(Policy(routes={}, store=given).store)

    assert dict(parse_url(given).query) == query
    assert (parse_url(given).database, ":***@" in str(store)) == ("d", True)


def test_a_parameter_that_nobody_knows_is_refused_at_once():
    with pytest.raises(ConfigError, match="parameter sslmod,"):
        Store("postgresql://u@h/d?sslmod=require")


@pytest.mark.parametrize("is_replaced", [False, True])
def test_records_wait_while_the_sqlite_file_is_gone(sqlite_store, tmp_path, is_replaced):
    path, aside = tmp_path / "understudy.db", tmp_path / "aside.db"
    buffer = WriteBuffer("requests", 100, lambda batch: record_requests(sqlite_store, batch))
    buffer.add([request(OLD, attempt(OLD))])
    path.rename(aside)
    if is_replaced:
        shutil.copy(aside, path)

    with pytest.raises(StoreError, match="was removed or replaced"):
        buffer.write()
    if not path.exists():
        with pytest.raises(ConfigError, match="its log is still there"):
            Store(f"sqlite:///{path}").prepare()

    aside.replace(path)
    buffer.write()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT sum(size) FROM traffic_backlog").fetchone() == (1,)


def test_a_backup_that_is_copied_over_a_live_sqlite_file_stops_the_writes(sqlite_store, tmp_path):
    path, backup = tmp_path / "understudy.db", tmp_path / "backup.db"
    with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(backup)) as copy:
        db.backup(copy)
    # Neither another writer nor a purge, which shrinks the file, is taken for that.
    with closing(Store(str(sqlite_store))) as other:
        for store in [sqlite_store, other] * 3:
            record_requests(store, [request(OLD, attempt(OLD)) for _ in range(200)])
            assert purge(store).overwritten

    subprocess.run(["cp", backup, path], check=True)

    with pytest.raises(StoreError, match="was overwritten while in use"):
        record_requests(sqlite_store, [request(OLD, attempt(OLD))])


def test_records_with_huge_ids_wait_in_bounded_memory():
    written = []
    buffer = WriteBuffer("requests", 1000, written.extend, in_records)
    record = request(OLD, attempt(OLD))
    record.user = "x" * 2**20

    for _ in range(100):
        buffer.add([record])
    buffer.write()

    assert len(written) == 2
