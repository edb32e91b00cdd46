"""What release 0.1.0 stored opens whole, and its work carries on.

The expected values are what that release printed and stored: see write_fixtures.py. A later release
may add to them. If one is lost or changed, mend the code or add a migration, never the fixtures.
"""

import gzip
import json
import shutil
import sqlite3
import time
import zlib
from contextlib import closing

import msgspec
import psycopg
import pytest

from tests.support.gateway import ADMIN_TOKEN, KEYS
from tests.support.simulator import wait_until
from tests.upgrade.setting import OPENED_AT, RELEASED, clock_at, moved_time, open_site

# Worked out afresh by each command, so a later release is free to say them otherwise.
WORDING = {"summary", "about", "detail", "note", "notes", "not_measured", "next_step"}
ESTIMATES = {"monthly", "needed", "pairs_needed", "low", "high"}
# What a guard once kept to find blame without a control. It now compares fresh requests instead.
OLD_BLAME = {
    *("heard_every", "usual_rate", "bad", "of", "incumbent_own", "incumbent_rescues", "stragglers"),
    *("breaker_check", "excused", "excused_at", "calm_requests"),
}
BAKE_OFF = "eval suite.yaml --model thrift/clerk --model thrift/wrong --route desk --max-cost 1"


def assert_kept(old, new, where, ignore=()):
    """All of `old` is in `new`, which may have more keys and longer lists."""
    if isinstance(old, dict):
        assert isinstance(new, dict), where
        for key in old.keys() - set(ignore):
            assert key in new, f"{where} has lost {key!r}"
            assert_kept(old[key], new[key], f"{where}.{key}", ignore)
    elif isinstance(old, list):
        assert isinstance(new, list) and len(new) >= len(old), where
        if all(isinstance(each, dict) and "name" in each for each in old + new):
            assert_kept(by_name(old), by_name(new), where, ignore)
        elif all(isinstance(each, str) for each in old + new):
            # Some are sets, stored in any order.
            assert set(old) <= set(new), where
        else:
            for index, each in enumerate(old):
                assert_kept(each, new[index], f"{where}[{index}]", ignore)
    else:
        assert new == (pytest.approx(old, rel=1e-12) if isinstance(old, float) else old), where


def by_name(items):
    return {each["name"]: each for each in items}


def field_names(value, prefix=""):
    """The path of every key, for where the values are bound to differ."""
    if isinstance(value, list):
        return {name for each in value for name in field_names(each, prefix)}
    if isinstance(value, dict):
        paths = {f"{prefix}.{key}": each for key, each in value.items()}
        return set(paths).union(*(field_names(each, path) for path, each in paths.items()))
    return set()


def eventually(condition):
    """With pauses, since a command run in this process takes a core from the gateway."""
    wait_until(lambda: condition() or time.sleep(0.4), 30)


def read_json(path):
    text = path.read_text()
    return list(map(json.loads, text.splitlines())) if path.suffix == ".jsonl" else json.loads(text)


class Database:
    def __init__(self, url):
        self.url = url
        self.kind = "sqlite" if url.startswith("sqlite") else "postgres"

    def restore(self):
        dump = gzip.decompress((RELEASED / f"{self.kind}.sql.gz").read_bytes()).decode()
        with self._connect() as db:
            if self.kind == "sqlite":
                # A dump leaves out the mode that the release gave the file.
                db.executescript(f"PRAGMA journal_mode = WAL; {dump}")
            else:
                db.execute(dump)

    def rows(self, query):
        with self._connect() as db:
            return db.execute(query).fetchall()

    def decoded(self, query, decode=json.loads):
        """The query's second column, by its first."""
        return {key: decode(value) for key, value in self.rows(query)}

    def sizes(self):
        tables = {
            "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
            "postgres": "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
        }
        counts = [f"SELECT '{it}', count(*) FROM {it}" for (it,) in self.rows(tables[self.kind])]
        return dict(self.rows(" UNION ALL ".join(counts)))

    def _connect(self):
        if self.kind == "sqlite":
            return closing(sqlite3.connect(self.url.removeprefix("sqlite:///"), timeout=10))
        return psycopg.connect(self.url, autocommit=True)


@pytest.fixture
def site(tmp_path, understudy, monkeypatch):
    """The released project, ten minutes after the release wrote it, whatever today's date."""
    folder = shutil.copytree(RELEASED / "project", tmp_path / "project")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(time, "time", moved_time)
    with open_site(folder) as site:
        for name, value in (KEYS | site.env | clock_at(OPENED_AT)).items():
            monkeypatch.setenv(name, value)
        yield site


@pytest.fixture
def database(site, store_url, monkeypatch):
    monkeypatch.setenv("UNDERSTUDY_STORE", store_url)
    site.env["UNDERSTUDY_STORE"] = store_url
    database = Database(store_url)
    database.restore()
    return database


@pytest.fixture
def report(site, understudy):
    def run(command):
        ran = understudy(*command.split(), "--json")
        assert ran.code in (0, 1, 4) and ran.out, (command, ran.err)
        return json.loads(ran.out)

    return run


def test_each_command_reads_from_the_store_what_the_release_read(database, report):
    before = database.sizes()
    assert all(before.values())

    for command, old in read_json(RELEASED / f"{database.kind}.json").items():
        new = report(command)
        if command.startswith("status"):
            del old["at"]
        if command.startswith("gate") and old["verdict"] == "pass":
            added = by_name(new["checks"]).keys() - by_name(old["checks"]).keys()
            if any(by_name(new["checks"])[name]["verdict"] != "pass" for name in added):
                # The release's own checks still pass, but a newer one may want more pairs.
                del old["verdict"], old["expires_at"]
        assert_kept(old, new, command, () if command == "history" else WORDING | ESTIMATES)

    assert_kept(before, database.sizes(), "rows")


def test_a_gateway_takes_up_the_work_where_the_release_left_it(site, database, report):
    def ledgers():
        return database.decoded("SELECT id, state FROM ledgers")

    def idle_watches():
        query = "SELECT route, state FROM watch_states WHERE route NOT IN ('books', 'desk')"
        return database.decoded(query, msgspec.msgpack.decode)

    def hedge_timings():
        key = "route || fingerprint || streamed"
        return database.decoded(f"SELECT {key}, CAST(recent_ms AS text) FROM hedge_timings")

    def rollups():
        query = "SELECT route, rollup FROM traffic_rollups WHERE span_s = 900"
        return database.decoded(query, msgspec.msgpack.decode)

    printed = read_json(RELEASED / f"{database.kind}.json")
    old_ledgers, old_watches = ledgers(), idle_watches()
    old_timings, old_rollups = hedge_timings(), rollups()

    with site.serve() as gateway:
        catches_up(site, report, by_name(printed["status"]["routes"]))
        # The evaluator has now stored each watch again, and the upstream's new address has had
        # each ledger stored again. A field with a default would be lost here in silence.
        for route, watch in idle_watches().items():
            guardings = old_watches[route].pop("guardings")
            assert_kept(guardings, watch["guardings"], f"{route}'s guards", OLD_BLAME)
        assert_kept(old_watches, idle_watches(), "watch_states")
        for key, ledger in ledgers().items():
            assert ledger["settings"] != old_ledgers[key]["settings"]
            assert_kept(old_ledgers[key] | {"settings": {}}, ledger, "ledgers")

        shows_the_saved_run(gateway, database)
        gathers_pairs(gateway, database, report)
        finishes_the_rollout(gateway, report)
        assert not gateway.logs("watch_failed") + gateway.logs("process_died")

    assert_kept(printed["history"], report("history"), "history")
    assert_kept(old_timings, hedge_timings(), "hedge_timings")
    assert hedge_timings() != old_timings
    assert field_names(old_rollups) <= field_names(rollups())


def catches_up(site, report, old_routes):
    """With two of the rollout's requests, one piece of feedback and two notices left waiting."""

    def has_counted():
        (books,) = report("status books")["routes"]
        requests = books["rollout"]["guard"]["requests"]
        return by_name(books["variants"])["tuned"]["figures"]["feedback"] and requests["count"] > 4

    eventually(lambda: report("status flagged")["evaluator"]["is_running"])
    eventually(has_counted)
    routes = by_name(report("status")["routes"])
    rollout = routes["books"]["rollout"]
    assert (rollout["percent"], rollout["guard"]["requests"]) == (50, {"count": 5, "of": 6})
    for name, route in routes.items():
        assert not route["held"]
        assert len(route["alerts"]) == len(old_routes[name]["alerts"])
        assert_kept(old_routes[name]["alerts"], route["alerts"], f"{name}'s alerts")

    eventually(lambda: len(site.receiver.notices) >= 2)
    notices = [each["understudy"] for each in site.receiver.notices]
    assert len(notices) == 2
    assert_kept(old_routes["search"]["alerts"], notices, "notices")


def shows_the_saved_run(gateway, database):
    def page(path):
        admin = {"authorization": f"Bearer {ADMIN_TOKEN}"}
        return gateway.http.get(gateway.admin_url + path, headers=admin).raise_for_status().text

    ((run_id,),) = database.rows("SELECT id FROM suite_runs")
    assert run_id in page("/runs")
    run = page(f"/run?id={run_id}")
    for text in ("thrift/clerk", "Can I send this atlas back?", "Returns are allowed."):
        assert text in run


def gathers_pairs(gateway, database, report):
    def open_trial():
        return report("gate desk thrift/clerk")

    def is_judged():
        return by_name(open_trial()["checks"])["judge:helpful"]["pairs"] == 13

    # Ten were scored and two were waiting. This one is as long as those, so its tokens are too.
    gateway.chat("desk", "Can I return order X?").raise_for_status()
    eventually(is_judged)
    trial = open_trial()
    assert (trial["pairs"], trial["trials"]) == (13, 2)

    # A pair is stored as an array, so it is the places of its fields that must not change.
    query = f"SELECT position, scores FROM pairs WHERE trial_id = {trial['trial_id']} ORDER BY 1"
    first, *_, last = database.decoded(query, msgspec.msgpack.decode).values()
    for old, new in zip(first[4:6], last[4:6], strict=True):
        del old[1], new[1]  # The latency.
    assert_kept(first[3:], last[3:], "pairs")

    query = "SELECT id, exchange FROM samples WHERE route = 'desk' ORDER BY id"
    first, *_, last = database.decoded(query).values()
    assert_kept(first, last, "samples", ignore={"content"})


def finishes_the_rollout(gateway, report):
    def ask():
        reply = gateway.chat("acme/reader", "Any novel", headers={"x-understudy-sample": "no"})
        return reply.raise_for_status().json()["choices"][0]["message"]["content"]

    def is_over():
        for _ in range(4):
            ask()
        return report("status books")["routes"][0]["rollout"] is None

    eventually(is_over)
    kinds = [each["kind"] for each in report("history books")]
    course = [kind for kind in kinds[kinds.index("promoted") :] if not kind.endswith("_changed")]
    assert course == ["promoted", "stepped", "stepped", "watch_began", "watch_ended"]
    eventually(lambda: all("Middlemarch" in ask() for _ in range(4)))


def test_a_run_is_stored_under_the_same_names(database, report):
    def latest():
        return {
            "summary": database.decoded(f"SELECT 0, summary {runs}"),
            "report": database.decoded(f"SELECT 0, report {runs}", unpack),
            "evidence": database.decoded("SELECT fingerprint, scores FROM suite_evidence"),
        }

    def unpack(packed):
        return json.loads(zlib.decompress(packed))

    runs = "FROM suite_runs ORDER BY started_at DESC LIMIT 1"
    old = latest()
    report(BAKE_OFF)
    assert latest() != old
    assert field_names(old) <= field_names(latest())


def test_a_recording_and_a_saved_run_score_as_they_did_against_the_baseline(site, report):
    for command, old in read_json(RELEASED / "files.json").items():
        del old["run_id"], old["started_at"]
        assert_kept(old, report(command), command, WORDING)

    resumed = report("eval suite.yaml --resume run.jsonl --max-cost 1")
    assert [model["verdict"] for model in resumed["models"]] == ["pass", "fail"]
    assert not [call for call in site.upstream.calls if call.method == "POST"]


def test_files_are_written_as_the_release_wrote_them(site, report):
    """Reading alone would not miss a field that has a default."""
    names = ["helpful.calibrated.json", "suite.baseline.json", "recording.jsonl"]
    for name in names:
        (site.folder / name).unlink()

    report("calibrate helpful.yaml --max-cost 1")
    report(f"{BAKE_OFF} --save-baseline --record recording.jsonl")

    for name in names:
        old, new = read_json(RELEASED / "project" / name), read_json(site.folder / name)
        assert field_names(old) <= field_names(new)
        varying = {"run_id", "started_at", "route", "latency_ms", "p95_ms"}
        assert_kept(old, new, name, varying)
