"""Nothing but its own sockets can stop the gateway."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.disks import filled
from tests.support.gateway import Gateway, serve, write_policy
from tests.support.simulator import wait_until
from understudy.evaluation.store.database import Store
from understudy.gateway.settings import load_project
from understudy.policies.errors import ConfigError

ROUTE = {"primary": "a/first", "fallback": ["b/second"], "sample": {"percent": 100}}
# Every process of the gateway runs this first.
SABOTAGE = """
import os, sys
if "worker" in sys.orig_argv:
    if os.path.exists("no-worker"):
        os._exit(7)
    from understudy.gateway.proxy import routed
    render = routed.render
    routed.render = lambda it, variant, *more: 1 / 0 if "odd" in variant.model else render(
        it, variant, *more
    )
elif "serve" in sys.orig_argv:
    from understudy.gateway.processes.recorder import HedgeLearner
    HedgeLearner.observe = lambda self, records: records and 1 / 0
"""


def test_it_outlives_an_unread_log_odd_routes_crashing_chores_and_workers(tmp_path, upstream):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    write_policy(tmp_path, upstream, {"r": ROUTE, "odd": {"primary": "a/odd"}})
    unread, log = os.pipe()
    os.set_blocking(log, False)
    with suppress(BlockingIOError):
        while True:
            os.write(log, b"\n" * 4096)
    os.set_blocking(log, True)
    gateway = Gateway(tmp_path, ["--no-evaluator"], {"PYTHONPATH": path}, stderr=log)

    def readiness():
        return gateway.http.get(f"{gateway.url}/readyz", headers={"connection": "close"})

    try:
        assert [gateway.chat(name).status_code for name in ("odd", "r")] == [500, 200]
        wait_until(lambda: gateway.metric("crashes_total", work="hedge_times"))
        assert gateway.metric("requests_total") == 2

        (tmp_path / "no-worker").touch()
        (worker,) = (it for it in gateway.processes() if "worker" in it.cmdline())
        os.kill(worker.pid, signal.SIGKILL)
        wait_until(lambda: not worker.is_running())
        assert readiness().status_code == gateway.chat("r").status_code == 503
        (tmp_path / "no-worker").unlink()
        wait_until(lambda: gateway.chat("r").is_success, 30)

        assert gateway.metric("requests_total") == 3
    finally:
        assert gateway.stop() == 0
        os.close(log)
        os.close(unread)


def test_it_serves_on_a_full_disk_where_a_purge_then_frees_space(
    tmp_path, disk, upstream, understudy
):
    def send_pictures(count):
        for _ in range(count):
            image = {"url": f"data:image/png;base64,{os.urandom(250_000).hex()}"}
            assert gateway.chat("r", [{"type": "image_url", "image_url": image}]).is_success

    def samples(result, route="r"):
        return gateway.metric("samples_total", route=route, result=result)

    routes = {
        "r": ROUTE | {"sample": {"percent": 100, "media": "keep"}},
        "tiny": ROUTE | {"sample": {"percent": 100, "max_mb": 0.002}},
    }
    (temporary := disk / "tmp").mkdir()
    env = {"TMPDIR": str(temporary)}
    with serve(tmp_path, upstream, routes, env=env, store=f"sqlite:///{disk}/db") as gateway:
        send_pictures(12)
        # The first 200 of a day are never throttled.
        for _ in range(200):
            gateway.chat("tiny")
        wait_until(lambda: gateway.chat("tiny") and samples("throttled", "tiny"), 60)
        wait_until(lambda: samples("kept") == 12, 60)
        shutil.rmtree(temporary)

        with filled(disk):
            upstream.set_model("a/first", {"error": 500})
            send_pictures(3)
            wait_until(lambda: gateway.logs("store_unavailable"), 30)
            assert gateway.metric("rescues_total") == 3

            purged = gateway.run("samples", "purge", "--all")
            assert (purged.returncode, purged.stderr) == (0, "")
            assert shutil.disk_usage(disk).free > 4 * 2**20

        wait_until(lambda: samples("kept") == 15, 30)
        status = json.loads(understudy("status", "r", "--json").out)
        assert status["routes"][0]["total"]["requests"] == 15
        assert 2**20 < status["store"]["size_bytes"] < 6 * 2**20
        assert gateway.metric("restarts_total") + gateway.metric("dropped_total") == 0


def test_no_socket_takes_the_place_of_a_closed_standard_stream():
    code = (
        "import socket; from understudy.gateway.processes.loop import starting\n"
        "with starting(): raise SystemExit(socket.socket().fileno())"
    )
    closing_all = ["sh", "-c", '"$0" -c "$1" <&- >&- 2>&-', sys.executable, code]

    assert subprocess.run(closing_all).returncode > 2


def test_a_read_only_folder_with_no_store_is_a_plain_error(disk, upstream):
    policy = write_policy(disk, upstream, {"r": ROUTE})
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)

    with pytest.raises(ConfigError, match="cannot create the store: Read-only file system"):
        Store(load_project(policy).store_url).prepare()


@pytest.mark.parametrize("provider", [[], 0, "", False])
def test_a_provider_that_is_no_mapping_is_refused(tmp_path, upstream, understudy, provider):
    variants = {"v": {"model": "a/first", "params": {"provider": provider}}}
    write_policy(tmp_path, upstream, {"r": {"primary": "v", "variants": variants}})

    assert "should be a mapping" in understudy("check").err


# A child is frozen after two seconds, and sanitizing "Long" takes longer than that.
IMPATIENT = """
import sys, time
if "serve" in sys.orig_argv:
    from understudy.gateway.processes import child
    child._LOOK_EVERY_S = 0.07
elif "sanitizer" in sys.orig_argv:
    from understudy.evaluation.samples import cleaner
    clean = cleaner.clean
    cleaner.clean = lambda it, *more, **named: (
        time.sleep(2.5 * (b"Long" in it.sample.body)) or clean(it, *more, **named)
    )
"""


def test_a_frozen_child_is_replaced_but_not_a_busy_one(tmp_path, upstream):
    (tmp_path / "sitecustomize.py").write_text(IMPATIENT)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with serve(tmp_path, upstream, {"r": ROUTE}, flags=(), env={"PYTHONPATH": path}) as gateway:
        gateway.chat("r", "Long")
        wait_until(lambda: gateway.metric("samples_total", result="kept"), 30)
        assert not gateway.logs("process_frozen")

        _, *children = gateway.processes()
        for child in children:
            child.suspend()
        wait_until(lambda: not any(child.is_running() for child in children), 30)

        frozen = {each["process"] for each in gateway.logs("process_frozen")}
        assert frozen == {"worker", "sanitizer", "evaluator"}
        wait_until(lambda: gateway.metric("restarts_total") == 3, 30)
        assert gateway.chat("r").is_success
