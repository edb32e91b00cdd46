import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from understudy.evaluation.store.database import Store, upgrade
from understudy.evaluation.store.tables import metadata, secrets
from understudy.policies.errors import ConfigError


def one_has_no_default(_context, _found, _expected, found_default, expected_default, _text):
    return (found_default is None) != (expected_default is None)


def test_migrations_build_the_tables_that_a_new_store_has(store_url):
    with closing(Store(store_url)) as store:
        store.backend.create()
        with store.backend.write("migrations", is_long=True) as db:
            upgrade(db)
            options = {
                "version_table": "understudy_version",
                "compare_server_default": one_has_no_default,
            }
            assert compare_metadata(MigrationContext.configure(db, opts=options), metadata) == []


def test_a_store_from_a_newer_release_is_refused_untouched(store, store_url):
    with store.write() as db:
        db.execute(sa.text("UPDATE understudy_version SET version_num = '9999'"))

    with pytest.raises(ConfigError, match="newer Understudy"):
        Store(store_url).prepare()

    with store.read() as db:
        assert db.scalar(sa.text("SELECT version_num FROM understudy_version")) == "9999"


def test_writers_that_name_one_lock_take_turns(store):
    counter = secrets.c.name == "counter"
    with store.write() as db:
        db.execute(secrets.insert().values(name="counter", value="0"))

    def count(_):
        with store.write(lock="counter") as db:
            seen = int(db.scalar(sa.select(secrets.c.value).where(counter)))
            db.execute(secrets.update().where(counter).values(value=str(seen + 1)))
        return seen

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(count, range(40))) == list(range(40))


def test_a_failed_transaction_leaves_nothing(store):
    with pytest.raises(RuntimeError), store.write() as db:
        db.execute(secrets.insert().values(name="half", value="done"))
        raise RuntimeError

    with store.read() as db:
        assert db.scalars(sa.select(secrets.c.name)).all() == ["hash_key"]


def test_only_the_owner_can_read_a_sqlite_store(sqlite_store, tmp_path):
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}

    assert modes == {f"understudy.db{ending}": 0o600 for ending in ("", "-wal", "-shm")}


def test_hashes_are_stable_in_one_store_and_differ_between_stores(sqlite_store, tmp_path):
    same, other = Store(str(sqlite_store)), Store(f"sqlite:///{tmp_path}/other.db")
    other.prepare()

    assert sqlite_store.keyed_hash("u1") == same.keyed_hash("u1") != other.keyed_hash("u1")
