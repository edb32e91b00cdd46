"""A store or an evaluator that has stopped is said to have, within a minute."""

import os
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.console import health_of
from tests.support.watching import Scene
from understudy.evaluation.live.gateways import note_caught_up
from understudy.evaluation.reports.status import store_line
from understudy.evaluation.status.routes import read_status


def told(scene):
    status = read_status(scene.store, scene.policy, scene.now)
    return health_of(scene).headline, store_line(status)


def running(store):
    scene = Scene(store)
    scene.send(5)
    note_caught_up(store, "one", scene.now)
    return scene


def test_a_gateway_that_no_longer_writes_and_an_evaluator_that_no_longer_reads(store):
    scene = running(store)
    assert told(scene)[1].endswith(" MiB.")

    scene.now += 31
    assert told(scene)[0] == "Requests are not being recorded"

    note_caught_up(store, "two", scene.now)
    assert told(scene)[0] == "Nothing is watching"


def with_a_silent_one(store, address):
    scene = Scene(store)
    scene.send(5)
    note_caught_up(store, "one", scene.now - 60, "pod-a:8080")
    note_caught_up(store, "two", scene.now - 40, address)
    note_caught_up(store, "one", scene.now, "pod-a:8080")
    return scene


@pytest.mark.parametrize(
    ("gateway", "address"),
    [("two", None), ("three", "pod-b:8080"), ("three", "pod-c:8080")],
    ids=["stopped", "started again", "replaced"],
)
def test_one_stalled_gateway_among_others_is_named(store, gateway, address):
    scene = with_a_silent_one(store, "pod-b:8080")

    headline, line = told(scene)
    assert headline == "Some requests are not being recorded"
    assert "missing from pod-b:8080 for 40 s" in line

    note_caught_up(store, gateway, scene.now, address)
    assert told(scene)[1].endswith(" MiB.")


def test_anothers_restart_does_not_hide_a_stalled_gateway(sqlite_store):
    scene = with_a_silent_one(sqlite_store, "pod-b:8080")

    note_caught_up(sqlite_store, "one", scene.now, None)
    note_caught_up(sqlite_store, "three", scene.now, "pod-c:8080")

    assert "missing from pod-b:8080" in told(scene)[1]


def test_a_gateway_that_was_killed_on_this_machine_has_not_stalled(sqlite_store, monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: process.pid)
            scene = with_a_silent_one(sqlite_store, f"{socket.gethostname()}:8081")
        assert "Records are missing" in told(scene)[1]

    assert told(scene)[1].endswith(" MiB.")


def test_a_locked_store_is_named_as_the_cause(sqlite_store, tmp_path):
    scene = running(sqlite_store)
    scene.now += 31

    with closing(sqlite3.connect(tmp_path / "understudy.db")) as db:
        db.execute("BEGIN EXCLUSIVE")
        headline, line = told(scene)

    assert headline == "The store takes no writes"
    assert "database is locked" in line


def test_a_heartbeat_from_before_the_clock_was_set_back_is_no_sign_of_life(sqlite_store):
    scene = running(sqlite_store)

    assert not read_status(sqlite_store, scene.policy, scene.now - 3600).evaluator.is_running
