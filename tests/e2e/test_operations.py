"""Running it: reloads, signals, several workers, processes that die, a store that is away."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import httpx
import psutil
import pytest

from tests.support.gateway import CLIENT_KEY, UPSTREAM_KEY, environment, serve, write_policy
from tests.support.ports import free_port
from tests.support.simulator import simulate, wait_until
from understudy.evaluation.ledger.moves import reconcile
from understudy.policies.config.policy import load_policy

ROUTE = {"primary": "a/first", "fallback": ["b/second"]}
SAMPLED = ROUTE | {"sample": {"percent": 100}}


def served_by(gateway, route="r", *text, **request):
    return gateway.chat(route, *text, **request).headers.get("x-understudy-served-by")


@pytest.fixture(scope="module")
def running(tmp_path_factory, shared_upstream):
    folder = tmp_path_factory.mktemp("running")
    with serve(folder, shared_upstream, {}, env={"OWN_KEY": "its-own-key"}) as gateway:
        yield gateway


@pytest.fixture
def serving(running, upstream):
    """Hands the module's gateway a policy. Each test has its own routes, as the ledger lasts."""

    def follow(routes, upstream=upstream, **sections):
        write_policy(running.folder, upstream, routes, **sections)
        # A worker begins a route's series once it can serve it.
        name = next(iter(routes))
        wait_until(
            lambda: any(
                it.name == "understudy_rescues_total" and it.labels["route"] == name
                for it in running.scrape()
            )
        )
        return running

    return follow


def test_an_edit_is_followed_and_a_bad_one_refused(serving, upstream):
    gateway = serving({"r": ROUTE})
    applied = gateway.metric("policy_reloads_total", result="applied")
    policy = write_policy(gateway.folder, upstream, {"r": ROUTE, "new": {"primary": "b/second"}})
    wait_until(lambda: served_by(gateway, "new") == "b/second")

    for count, bad in enumerate(["routes: {r: {primry: a/first}}", ""], start=1):
        policy.write_text(bad)
        wait_until(lambda count=count: len(gateway.logs("policy_refused")) == count)
        assert served_by(gateway, "new") == "b/second"
    assert "Did you mean primary?" in gateway.logs("policy_refused")[0]["problem"]
    wait_until(lambda: gateway.metric("policy_refused") == 1)

    write_policy(gateway.folder, upstream, {"r": ROUTE})
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: served_by(gateway, "new") is None)
    assert gateway.metric("policy_refused") == 0
    assert gateway.metric("policy_reloads_total", result="applied") == applied + 2


def test_an_edited_prompt_or_split_is_held_until_it_is_admitted(running, serving, upstream):
    prompt = running.folder / "prompt.txt"
    prompt.write_text("Be brief. {{system}}")
    variants = {"main": {"model": "a/first", "system_prompt_file": "prompt.txt"}}
    route = {"variants": variants, "primary": "main", "split": {"b/second": 70}}
    gateway = serving({"held": route})

    prompt.write_text("Be long.")
    wait_until(lambda: gateway.metric("held", route="held") == 2)
    assert {served_by(gateway, "held") for _ in range(20)} == {"main"}
    assert upstream.since()[-1].body["messages"][0]["content"] == "Be brief. "

    serving({"held": route | {"override": {"b/second": "tried it"}}})
    wait_until(lambda: served_by(gateway, "held") == "b/second")
    assert {each["variant"] for each in gateway.logs("variant_held")} == {"main", "b/second"}


def test_a_split_is_exact_and_a_tool_loop_stays_on_one_model(serving):
    route = {"primary": "a/first", "split": {"b/second": 70}, "override": {"b/second": "tried it"}}
    tools = [{"type": "function", "function": {"name": "search"}}]

    gateway = serving({"split": route, "sticky": route | {"assign": "user"}})
    for _ in range(2):
        assert Counter(served_by(gateway, "split") for _ in range(100)) == {
            "a/first": 30,
            "b/second": 70,
        }

    for ask in (
        lambda who, turn: served_by(gateway, "sticky", turn, user=who),
        lambda who, turn: served_by(gateway, "sticky", turn, headers={"x-understudy-user": who}),
        lambda who, turn: served_by(gateway, "split", turn, tools=tools, session_id=who),
        lambda who, turn: served_by(
            gateway, "split", turn, tools=tools, headers={"x-session-id": who}
        ),
        lambda who, turn: served_by(
            gateway,
            "split",
            tools=tools,
            messages=[{"role": "user", "content": each} for each in (who, turn)],
        ),
    ):
        seen = [{ask(f"u{who}", f"turn {turn}") for turn in range(3)} for who in range(15)]
        assert all(len(models) == 1 for models in seen)
        assert set().union(*seen) == {"a/first", "b/second"}


def test_a_further_upstream_survives_an_outage_with_its_own_key_and_fields(serving):
    variants = {"local": {"model": "small", "upstream": "own", "params": {"top_k": 5}}}
    routes = {"two": {"variants": variants, "primary": "a/first", "fallback": ["local"]}}
    with simulate() as gone:
        pass

    with simulate(api_key="its-own-key") as own:
        upstreams = {"own": {"base_url": own.base_url, "api_key_env": "OWN_KEY"}}
        gateway = serving(routes, gone, upstreams=upstreams)
        extras = {"provider": {"sort": "price"}, "session_id": "s", "temperature": 0}
        assert served_by(gateway, "two", **extras, headers={"x-title": "App"}) == "local"
        assert set(own.calls[0].body) == {"model", "messages", "temperature", "top_k"}
        assert "x-title" not in own.calls[0].headers

        assert gateway.chat("two", provider={"zdr": True}).status_code == 502
        assert own.total_calls == 1


def test_metrics_are_exact_across_deaths_and_no_process_outlives_a_killed_serve(tmp_path, upstream):
    def ask(_):
        return served_by(gateway, headers={"connection": "close"})

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with serve(tmp_path, upstream, {"r": SAMPLED}, flags=["--workers", "2"]) as gateway:
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(ask, range(100))) == {"a/first"}
        wait_until(lambda: len(gateway.logs("request")) == 100)
        assert [gateway.metric("requests_total", route="r") for _ in range(5)] == [100] * 5

        for pid in gateway.pids("worker") + gateway.pids("evaluator"):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: (len(gateway.pids("worker")), len(gateway.pids("evaluator"))) == (4, 2))
        killed_at = time.time()

        assert ask(0) == "a/first"
        wait_until(lambda: gateway.metric("requests_total", route="r") == 101)
        assert gateway.metric("restarts_total") == 3
        wait_until(lambda: gateway.metric("evaluator_seen_timestamp_seconds") > killed_at, 30)

        wait_until(lambda: gateway.metric("samples_total", result="kept"), 30)
        children = gateway.processes()[1:]
        gateway.process.kill()
        assert len(children) == 4
        wait_until(lambda: all(map(is_gone, children)), 20)


def is_free(url):
    with suppress(OSError), socket.create_server(("127.0.0.1", httpx.URL(url).port)):
        return True


def test_sigterm_frees_both_ports_drains_and_keeps_the_last_samples(tmp_path, upstream, understudy):
    upstream.set_model("a/first", {"latency_ms": 1500, "text": "word " * 20, "piece_ms": 50})

    with (
        serve(tmp_path, upstream, {"r": SAMPLED}, flags=()) as gateway,
        ThreadPoolExecutor() as threads,
    ):
        replies = [threads.submit(gateway.chat, "r", stream=stream) for stream in (False, True)]
        wait_until(lambda: len(upstream.since()) == 2)
        processes = gateway.processes()
        gateway.process.terminate()

        wait_until(lambda: is_free(gateway.url) and is_free(gateway.admin_url))
        assert not replies[1].done()
        assert [reply.result().status_code for reply in replies] == [200, 200]
        assert replies[1].result().text.endswith("[DONE]\n\n")
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"{gateway.url}/readyz")
        assert gateway.process.wait(30) == 0
        assert not any(process.is_running() for process in processes)
        assert len(understudy("samples", "export", "r").out.splitlines()) == 2


def test_what_outlasts_the_drain_is_recorded_and_the_store_is_left_as_one_file(tmp_path, upstream):
    upstream.set_model("a/first", {"fault": "stall", "midway": True})
    body = {"model": "r", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    flags = "--no-evaluator", "--drain-seconds=0.2"

    with serve(tmp_path, upstream, {"r": ROUTE}, flags=flags) as gateway:
        with gateway.http.stream("POST", "/chat/completions", json=body) as reply:
            gateway.process.terminate()
            with pytest.raises(httpx.TransportError):
                reply.read()
        assert gateway.process.wait(30) == 0

    assert not (tmp_path / "understudy.db-wal").exists()
    with closing(sqlite3.connect(tmp_path / "understudy.db")) as db:
        assert db.execute("SELECT sum(size) FROM traffic_backlog").fetchone() == (1,)


def test_serving_goes_on_while_the_store_is_locked_and_loses_no_record(serving):
    gateway = serving({"locked": SAMPLED})
    with closing(sqlite3.connect(gateway.folder / "understudy.db")) as db:
        db.execute("BEGIN EXCLUSIVE")
        served = [served_by(gateway, "locked", f"Question {n}") for n in range(20)]
        assert served == ["a/first"] * 20
        assert gateway.metric("samples_total", route="locked") == 0

    wait_until(lambda: gateway.metric("samples_total", route="locked", result="kept") == 20)


def test_a_gateway_that_has_never_read_the_ledger_is_not_ready(tmp_path, upstream):
    nowhere = f"postgresql://nobody:secret-word@127.0.0.1:{free_port()}/none"

    with serve(tmp_path, upstream, {"r": ROUTE}, store=nowhere, ready=False) as gateway:
        assert gateway.http.get(f"{gateway.url}/healthz").status_code == 200
        assert gateway.http.get(f"{gateway.url}/readyz").status_code == 503
        assert gateway.chat("r").status_code == 503
        assert gateway.logs("store_unavailable")
        assert "secret-word" not in gateway.log_path.read_text()


def test_a_hedge_time_is_learned_per_kind_of_request_and_kept_across_restarts(tmp_path, upstream):
    upstream.set_model("a/first", {"latency_ms": 30})
    with serve(tmp_path, upstream, {"r": ROUTE}) as gateway:
        for _ in range(55):
            gateway.chat("r")

    upstream.set_model("a/first", {"latency_ms": 2000})
    with serve(tmp_path, upstream, {"r": ROUTE}) as gateway:
        assert served_by(gateway) == "b/second"
        assert served_by(gateway, stream=True) == "a/first"


def test_an_open_breaker_shows_in_the_metrics(serving, upstream):
    upstream.set_model("a/first", {"error": 504})
    gateway = serving({"broken": ROUTE})
    metric = partial(gateway.metric, route="broken")

    for _ in range(7):
        gateway.chat("broken")

    wait_until(lambda: metric("breaker_open", variant="a/first") == 1)
    assert metric("attempts_total", variant="a/first", outcome="timeout") == 5
    assert metric("rescues_total") == 7
    assert metric("cost_usd_total", basis="billed") == pytest.approx(
        sum(call.cost_usd for call in upstream.since())
    )


def test_serve_explains_a_missing_key_and_a_port_in_use(
    tmp_path, upstream, understudy, monkeypatch
):
    write_policy(tmp_path, upstream, {"r": ROUTE})
    monkeypatch.setenv("UNDERSTUDY_CLIENT_KEYS", CLIENT_KEY)
    command = "serve", f"--port={httpx.URL(upstream.base_url).port}", "--admin-port=0"

    for named in ("OPENROUTER_API_KEY", "--port"):
        ran = understudy(*command)
        assert (ran.code, named in ran.err) == (3, True)
        monkeypatch.setenv("OPENROUTER_API_KEY", UPSTREAM_KEY)


def failed_start(folder, env):
    command = [sys.executable, "-m", "understudy.gateway", "serve", "--port=0", "--admin-port=0"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 3 and "Traceback" not in done.stderr
    return done.stderr


def test_serve_explains_a_newer_store(tmp_path, upstream, sqlite_store):
    write_policy(tmp_path, upstream, {"r": ROUTE})
    with sqlite_store.write() as db:
        db.exec_driver_sql("UPDATE understudy_version SET version_num = '9999'")

    assert "newer" in failed_start(tmp_path, environment())


def test_a_stalled_sanitizer_costs_samples_that_are_counted_and_never_a_request(serving, upstream):
    gateway = serving({"big": SAMPLED})
    samples = partial(gateway.metric, "samples_total", route="big")
    # More than a record could carry.
    error = '{"error": {"code": 400, "metadata": {"seed": 18446744073709551616}}}'
    upstream.set_model("a/first", {"raw": {"status": 400, "body": error}})
    assert gateway.chat("big", headers={"x-understudy-fallback": "no"}).status_code == 400
    wait_until(lambda: samples(result="kept") == 1)
    # Given whole, or the simulator would take longer over these prompts than the gateway.
    whole = '{"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}'
    upstream.set_model("a/first", {"raw": {"body": whole}})
    (helper,) = gateway.pids("sanitizer")
    main = gateway.processes()[0]
    before = main.memory_info().rss
    body = json.dumps({"model": "big", "messages": [{"role": "user", "content": "x" * 3 * 2**20}]})

    os.kill(helper, signal.SIGSTOP)
    try:
        for _ in range(100):
            reply = gateway.http.post("/chat/completions", content=body)
            assert reply.headers["x-understudy-served-by"] == "a/first"
        # Nothing else can have become of a sample yet.
        wait_until(lambda: samples() > 70)
        assert main.memory_info().rss - before < 200 * 2**20
        wait_until(lambda: gateway.chat("big") and samples(result="sanitizer_busy"))
    finally:
        os.kill(helper, signal.SIGKILL)

    wait_until(lambda: samples() == gateway.metric("requests_total", route="big"), 30)
    assert samples(result="sanitizer_failed") == 1


def test_it_does_not_start_without_the_key_of_a_primary_that_only_the_ledger_names(
    tmp_path, upstream, sqlite_store
):
    earlier = write_policy(tmp_path, upstream, {"r": {"primary": "a/first"}})
    reconcile(sqlite_store, load_policy(earlier), who="test", now=time.time())
    local = {"base_url": upstream.base_url, "api_key_env": None}
    route = {"primary": "mine", "variants": {"mine": {"model": "m", "upstream": "local"}}}
    earlier.write_text(json.dumps({"upstreams": {"local": local}, "routes": {"r": route}}))

    said = failed_start(tmp_path, environment(OPENROUTER_API_KEY=""))

    assert "OPENROUTER_API_KEY is not set" in said and "a/first serves route r" in said
