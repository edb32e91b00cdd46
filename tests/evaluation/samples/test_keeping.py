import sqlite3
import time
from contextlib import closing
from random import Random

from tests.support.shadow import (
    SANITIZER,
    keep_records,
    make_policy,
    questions,
    record,
    stored_bytes,
)
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.retention import Purged, expire, purge
from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.samples.lookup import SampleTotals, iter_samples, sample_totals
from understudy.evaluation.samples.sample import Skipped, SkipReason
from understudy.evaluation.samples.storage import DAY_S, keep
from understudy.evaluation.store import database, sqlite
from understudy.policies.config.policy import Policy


def asked(store, now=None, **filters):
    found = iter_samples(store, None, now or time.time(), **filters)
    return [sample.request["messages"][0]["content"] for sample in found]


def test_every_request_is_counted_once_as_kept_or_skipped(store):
    records = [record("A \0 byte"), record("Gone", route="films"), record("Stale", at=1)]
    results = [clean(each, SANITIZER) for each in records]
    dropped = Skipped("books", SkipReason.QUEUE_FULL, requests=7)

    labels = keep(store, make_policy(), [*results, dropped], time.time())
    keep(store, make_policy(), results[:1], time.time())

    assert labels == [
        ("books", "kept"),
        ("films", "route_removed"),
        ("books", "erased"),
        ("books", "queue_full"),
    ]
    assert sample_totals(store, "books") == SampleTotals(1, 1, {"queue_full": 7, "erased": 1})


def test_samples_are_read_in_order_across_pages(sqlite_store):
    keep_records(sqlite_store, questions(600))
    expected = [f"Question {number}" for number in range(600)]

    assert asked(sqlite_store) == expected == asked(sqlite_store, newest_first=True)[::-1]


def test_samples_expire_by_the_shorter_of_the_old_and_the_new_setting(store):
    now = time.time()
    keep_records(store, [record("Old", at=now - 3 * DAY_S), record("New", at=now)])

    assert asked(store, now + 12 * DAY_S) == ["New"]
    assert expire(store, make_policy(), now) == 0
    assert expire(store, make_policy(sample={"keep_days": 2}), now) == 1
    assert asked(store) == ["New"]
    assert expire(store, Policy(routes={}), now + 15 * DAY_S) == 1


def test_purge_erases_only_what_meets_every_condition(store):
    now = time.time()
    ages = {"old": now - 100, "new": now}
    keep_records(store, [record(f"{u} {age}", user=u, at=ages[age]) for u in "ab" for age in ages])

    assert purge(store, route="films").samples == 0
    assert purge(store, user="a", before=now - 50) == Purged(1, overwritten=True)
    assert purge(store, route="books", user="b").samples == 2
    assert asked(store) == ["a new"]


def test_purged_text_is_in_no_byte_of_the_store_or_its_log(sqlite_store, tmp_path):
    random = Random(1)
    for _ in range(10):
        texts = [(word, random.choice([1, 20, 600])) for word in ["marmalade ", "porridge "] * 10]
        keep_records(sqlite_store, [record(word * n, user=word[0]) for word, n in texts])
    assert b"marmalade" in stored_bytes(tmp_path)

    purge(sqlite_store, user="m")

    assert b"marmalade" not in stored_bytes(tmp_path)
    assert sqlite_store.keyed_hash("m").encode() not in stored_bytes(tmp_path)
    assert len(asked(sqlite_store)) == 100


def test_purged_text_is_in_no_page_of_the_postgresql_table(postgres):
    store = database.Store(postgres.new_database())
    store.prepare()

    def table_bytes():
        with store.write() as db:
            db.exec_driver_sql("CHECKPOINT")
            file = db.exec_driver_sql("SELECT pg_relation_filepath('samples')").scalar()
        return (postgres.folder / "data" / file).read_bytes()

    keep_records(store, [record("marmalade", user="m"), record("porridge")])
    assert b"marmalade" in table_bytes()
    purge(store, user="m")

    assert b"marmalade" not in table_bytes()
    assert b"porridge" in table_bytes()
    store.close()


def test_purging_a_user_takes_their_hash_off_the_traffic_records(sqlite_store, tmp_path):
    record_requests(sqlite_store, [record(user, user=user) for user in ("gone", "stays")])

    purge(sqlite_store, user="gone")

    assert sqlite_store.keyed_hash("gone").encode() not in stored_bytes(tmp_path)
    assert sqlite_store.keyed_hash("stays").encode() in stored_bytes(tmp_path)


def test_expired_text_is_overwritten_too(sqlite_store, tmp_path):
    keep_records(sqlite_store, [record("marmalade " * 600), record("marmalade")])

    expire(sqlite_store, make_policy(), time.time() + 15 * DAY_S)

    assert b"marmalade" not in stored_bytes(tmp_path)


def test_purge_says_so_when_a_reader_keeps_the_old_bytes_alive(sqlite_store, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_S", 0.05)
    impatient = database.Store(str(sqlite_store))
    keep_records(sqlite_store, [record("marmalade")])

    with closing(sqlite3.connect(tmp_path / "understudy.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM samples").fetchall()
        assert purge(impatient) == Purged(1, overwritten=False)

    assert purge(impatient) == Purged(0, overwritten=True)
    assert b"marmalade" not in stored_bytes(tmp_path)
    impatient.close()
