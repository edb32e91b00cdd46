"""From live requests to a promotion and back, through real processes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.gateway import UPSTREAM_KEY, serve
from tests.support.simulator import simulate, wait_until

BOOKS, NO_BOOKS = {"json": {"books": ["Emma"]}}, {"json": {"books": []}}
PLANTED = ["jo.reader@mailbox.org", "415-555-2671", "4111 1111 1111 1111", "sk-or-v1-" + "a1" * 20]


def empty_on(percent):
    return BOOKS | {"sometimes": [{"percent": percent, **NO_BOOKS}]}


def test_a_quiet_candidate_is_blocked_and_an_equal_one_promoted_and_rolled_back(
    tmp_path, understudy, monkeypatch
):
    monkeypatch.setenv("OPENROUTER_API_KEY", UPSTREAM_KEY)
    models = {"a/first": empty_on(2), "b/quiet": empty_on(22), "c/equal": empty_on(2)}
    shadow = {"candidates": ["b/quiet", "c/equal"], "max_usd_per_day": 50, "concurrency": 16}
    route = {"primary": "a/first", "answer": {"requires": "books"}, "shadow": shadow}
    route |= {"rollout": {"steps_percent": [100]}, "gate": {"slow_after_ms": 20_000}}

    def ask(number):
        text = f"Search {number} for Zebulon Quist, {' or '.join(PLANTED)}"
        headers = {
            "x-understudy-redact": "Zebulon%20Quist",
            "x-understudy-user": f"person-{number}",
        }
        return gateway.chat("books", text, headers=headers).headers["x-understudy-served-by"]

    def follows_within_two_seconds(variant):
        time.sleep(2)
        return ask(0) == variant

    with (
        simulate(models) as upstream,
        serve(tmp_path, upstream, {"books": route}, flags=()) as gateway,
    ):
        assert understudy("gate", "books", "c/equal").code == 4
        assert understudy("promote", "books", "c/equal").code == 4
        gateway.chat("books", "Not this one", headers={"x-understudy-sample": "no"})
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(ask, range(800))) == {"a/first"}

        quiet = understudy("gate", "books", "b/quiet", "--timeout=60", "--json")
        assert (quiet.code, json.loads(quiet.out)["offenders"] != []) == (1, True)
        assert understudy("promote", "books", "b/quiet").code == 1
        assert understudy("gate", "books", "c/equal", "--timeout=60").code == 0
        assert understudy("promote", "books", "c/equal").code == 0
        assert follows_within_two_seconds("c/equal")
        assert understudy("rollback", "books").code == 0
        assert follows_within_two_seconds("a/first")

        wait_until(lambda: gateway.metric("samples_total", result="kept") == 802)
        assert gateway.metric("attempts_total", variant="b/quiet", role="shadow", outcome="empty")
        assert gateway.metric("cost_usd_total", purpose="shadowing") > 0
        replays = b"".join(call.raw_body for call in upstream.calls_to("b/quiet"))
        on_disk = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert b"Search 1 for" in on_disk and b"Search 1 for" in replays
        for value in (*PLANTED, "Zebulon", "person-1", "Not this one"):
            assert value.encode() not in replays + on_disk


def test_a_spike_is_alerted_behind_a_rescue_and_feedback_reaches_status(tmp_path, understudy):
    route = {"primary": "a/first", "fallback": ["b/second"], "alerts": {"normal_empty_percent": 2}}

    with (
        simulate({"a/first": {"fault": "blank"}, "b/second": {}}) as upstream,
        serve(tmp_path, upstream, {"books": route}, flags=()) as gateway,
    ):
        replies = [gateway.chat("books", f"Search {number}") for number in range(10)]
        for reply in replies[:4]:
            said = {"request_id": reply.headers["x-understudy-request-id"], "name": "none of these"}
            assert gateway.http.post(
                f"{gateway.url}/feedback", json=said | {"value": True}
            ).is_success
        wait_until(lambda: gateway.metric("empty_spike", variant="a/first") == 1, 30)
        assert gateway.metric("requests_total", outcome="ok") == 10

        def feedback():
            (status,) = json.loads(understudy("status", "--json").out)["routes"]
            return {each["name"]: each["figures"]["feedback"] for each in status["variants"]}

        expected = {"yes": {"count": 4, "of": 4}, "responses": {"count": 4, "of": 10}}
        wait_until(lambda: feedback()["b/second"] == [{"name": "none of these", **expected}], 30)

        upstream.set_model("a/first", {})
        for number in range(100):
            gateway.chat("books", f"Later search {number}")
        wait_until(lambda: gateway.metric("empty_spike") == 0, 30)
