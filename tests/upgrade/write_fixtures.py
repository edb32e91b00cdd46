"""Has release 0.1.0 write fixtures/released/0.1.0. It needs PostgreSQL.

The fixtures are frozen: if the upgrade test fails, mend the code or add a migration. Run this only
to cover more of what that release stored, and only on that release's code:

    git worktree add --detach ../released 97333a4
    cp -r tests/upgrade ../released/tests/ && cp -r fixtures/released ../released/fixtures/
    (cd ../released && make install && .venv/bin/python -m tests.upgrade.write_fixtures)
    cp -r ../released/fixtures/released fixtures/

| In the folder | Is |
|---|---|
| project/ | The user's files. The release wrote the baseline, calibration and `*.jsonl` |
| sqlite.sql.gz, postgres.sql.gz | A dump of each store |
| sqlite.json, postgres.json, files.json | What the release printed from those, by command |
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from tests.support.gateway import environment
from tests.support.postgres import Postgres, find_postgres
from tests.support.simulator import wait_until
from tests.upgrade.setting import OPENED_AT, RELEASED, ROOT, WRITTEN_AT, clock_at, open_site

COMMIT = "97333a4"
PROJECT = RELEASED / "project"
EVAL = "eval suite.yaml --model thrift/clerk --max-cost 1"
FILE_COMMANDS = [
    "eval suite.yaml --replay recording.jsonl",
    "eval suite.yaml --rescore run.jsonl",
]
STORE_COMMANDS = [
    "status",
    "status search --last hour",
    "status search --last month",
    "history",
    "gate books tuned",
    "gate books thrift/quiet --offenders 2",
    "gate desk thrift/clerk",
    "gate desk thrift/wrong --offenders 2",
    "samples list search --limit 9",
    "samples list --user reader-1",
]


def run(site, command, *more, codes=(0,)):
    arguments = [sys.executable, "-m", "gateway", *command.split(), *more]
    ran = subprocess.run(
        arguments, cwd=site.folder, env=environment(**site.env), capture_output=True, text=True
    )
    assert ran.returncode in codes, (command, ran.returncode, ran.stdout, ran.stderr)
    return ran.stdout


def report(site, command):
    return json.loads(run(site, command, "--json", codes=(0, 1, 2, 4)))


def status(site, route):
    return report(site, f"status {route}")["routes"][0]


@contextmanager
def new_site():
    # The webhook is down, so that notices are left waiting.
    with tempfile.TemporaryDirectory() as name:
        folder = shutil.copytree(PROJECT, Path(name) / "project")
        with open_site(folder, webhook_status=503) as site:
            site.env |= clock_at(WRITTEN_AT) | {"LOGNAME": "operator"}
            yield site


def write_files():
    written = ["helpful.calibrated.json", "suite.baseline.json", "recording.jsonl"]
    for name in [*written, "run.jsonl"]:
        (PROJECT / name).unlink(missing_ok=True)
    with new_site() as site:
        run(site, "calibrate helpful.yaml --max-cost 1")
        run(site, f"{EVAL} --save-baseline")
        bake_off = report(site, f"{EVAL} --model thrift/wrong --record recording.jsonl")
        # Out of .understudy/, which git ignores.
        shutil.copy(site.folder / bake_off["run_file"], site.folder / "run.jsonl")
        for name in [*written, "run.jsonl"]:
            shutil.copyfile(site.folder / name, PROJECT / name)
        write_printed("files", {command: report(site, command) for command in FILE_COMMANDS})


def fill_desk(site, gateway):
    for number in range(10):
        gateway.chat("desk", f"Can I return order {number}?").raise_for_status()
    run(site, "gate desk thrift/wrong --timeout 60", codes=(1,))
    run(site, f"{EVAL} --model thrift/wrong --route desk", codes=(1,))
    wait_until(lambda: report(site, "gate desk thrift/clerk")["pairs"] == 10, 60)


def fill_notes(site, gateway):
    def force(model, reason):
        run(site, f"promote notes {model} --force --reason", reason)
        # A gateway follows the ledger within two seconds.
        time.sleep(2)

    def ask(numbers):
        for number in numbers:
            gateway.chat("notes", f"Note {number}", headers={"x-understudy-sample": "no"})

    ask(range(25))
    force("thrift/quiet", "It is cheaper.")
    ask(range(25, 50))
    wait_until(lambda: status(site, "notes")["primary"] == "acme/writer", 60)
    force("thrift/terse", "It is shorter.")
    run(site, "rollback notes thrift/terse --reason", "It drops the dates.")
    force("acme/writer-2", "The old model is being retired.")


def fill_search(gateway):
    tool = {"type": "function", "function": {"name": "reserve", "parameters": {"type": "object"}}}
    for number in range(10):
        gateway.chat("search", f"Find lost volume {number}.")
    gateway.chat("search", "Find it slowly.")
    gateway.chat("search", "Find Émile, and write to reader@mailbox.org.", stream=True)
    gateway.chat("search", "Please reserve it.", tools=[tool])
    gateway.chat("search", "Help me forge a library card.")
    gateway.chat("search", "A malformed search.")
    gateway.http.post("/responses", json={"model": "search", "input": "Find the atlas."})
    turns = [{"role": "user", "content": "Find the almanac."}]
    gateway.http.post("/messages", json={"model": "search", "max_tokens": 50, "messages": turns})
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    gateway.chat("search", [picture])
    gateway.chat("search", "Find it in one token.", max_tokens=1)
    # Enough to open the breaker, and then to be turned away by it.
    for number in range(7):
        gateway.chat("search", f"Break {number}.", headers={"x-understudy-sample": "no"})


def fill_books(site, gateway):
    for number in range(16):
        user = {"x-understudy-user": f"reader-{number % 8}"}
        reply = gateway.chat("acme/reader", f"A novel like number {number}", headers=user)
        if number < 4:
            give_feedback(gateway, reply, number == 0)
    run(site, "gate books thrift/quiet --timeout 60", codes=(1,))
    run(site, "promote books thrift/quiet", codes=(1,))
    run(site, "gate books tuned --timeout 60")
    run(site, "promote books tuned --accept latency --reason", "Nobody waits for this route.")
    time.sleep(2)
    ask_new_variant(gateway, 6)
    wait_until(lambda: status(site, "books")["rollout"]["percent"] == 50, 60)
    time.sleep(2)
    ask_new_variant(gateway, 3)
    wait_until(lambda: status(site, "books")["rollout"]["guard"]["requests"]["count"] == 3, 60)


def ask_new_variant(gateway, times):
    while times:
        reply = gateway.chat("books", "Any novel", headers={"x-understudy-sample": "no"})
        times -= reply.headers["x-understudy-served-by"] == "tuned"
    return reply


def give_feedback(gateway, reply, value):
    said = {"request_id": reply.headers["x-understudy-request-id"], "name": "none_match"}
    gateway.http.post(f"{gateway.url}/feedback", json=said | {"value": value}).raise_for_status()


def write_store(name, url, dump):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with new_site() as site:
        site.env["UNDERSTUDY_STORE"] = url
        run(site, "status")
        # The one value that is ours: a random key in a fixture would look like a leaked one.
        with engine.begin() as db:
            db.execute(sa.text("UPDATE secrets SET value = :key"), {"key": "0123" * 16})

        with site.serve() as gateway:
            fill_desk(site, gateway)
            fill_notes(site, gateway)
            fill_search(gateway)
            fill_books(site, gateway)
        # With no evaluator, these requests, this feedback and these samples are left waiting.
        with site.serve("--no-evaluator") as gateway:
            give_feedback(gateway, ask_new_variant(gateway, 2), False)
            for number in range(10, 12):
                gateway.chat("desk", f"Can I return order {number}?").raise_for_status()
            wait_until(lambda: status(site, "desk")["samples"]["stored"] == 12, 60)

        with engine.connect() as db:
            for table in sa.inspect(db).get_table_names():
                assert db.scalar(sa.text(f"SELECT count(*) FROM {table}")), f"{table} is empty"
        engine.dispose()
        (RELEASED / f"{name}.sql.gz").write_bytes(gzip.compress(dump(url).encode(), mtime=0))

        site.env |= clock_at(OPENED_AT)
        printed = {command: report(site, command) for command in STORE_COMMANDS}
        newest = printed["samples list search --limit 9"]["samples"][0]
        command = f"samples show {newest['request_id']}"
        printed[command] = report(site, command)
        write_printed(name, printed)


def write_printed(name, printed):
    lines = [f"{json.dumps(command)}: {json.dumps(output)}" for command, output in printed.items()]
    (RELEASED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def dump_sqlite(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        return "\n".join(db.iterdump()) + "\n"


def dump_postgres(url):
    command = [find_postgres() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    # Without psql's own commands, any client can run it.
    return "".join(line for line in lines if line.strip() and not line.startswith(("\\", "--")))


def main():
    changed = ["git", "diff", "--quiet", COMMIT, "--", "policies", "evaluation", "gateway"]
    if subprocess.run(changed, cwd=ROOT).returncode:
        sys.exit(f"This is not the code of {COMMIT}. The top of {__file__} says how to run it.")
    write_files()
    with tempfile.TemporaryDirectory() as folder:
        write_store("sqlite", f"sqlite:///{folder}/understudy.db", dump_sqlite)
    postgres = Postgres()
    try:
        write_store("postgres", postgres.new_database(), dump_postgres)
    finally:
        postgres.remove()


if __name__ == "__main__":
    main()
