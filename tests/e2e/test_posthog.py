"""PostHog's real SDK, against a stand-in for its service."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gateway import serve
from tests.support.simulator import wait_until

KEYS = {"POSTHOG_PROJECT_KEY": "phc_test", "POSTHOG_SECRET_KEY": "phs_test"}
VARIANTS = [{"key": "control", "rollout_percentage": 30}, {"key": "test", "rollout_percentage": 70}]
FLAGS = [
    {"key": "half", "filters": {"groups": [{"properties": [], "rollout_percentage": 50}]}},
    {"key": "model", "filters": {"groups": [{}], "multivariate": {"variants": VARIANTS}}},
]


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.is_answering.wait(20)
        flags = [{"id": number, "active": True, **flag} for number, flag in enumerate(FLAGS)]
        self._reply({"flags": flags, "group_type_mapping": {}, "cohorts": {}})

    def do_POST(self):
        self.server.paths.append(self.path)
        self.server.events += json.loads(self.rfile.read(int(self.headers["content-length"])))[
            "batch"
        ]
        self._reply({"results": {}})

    def _reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def posthog():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.paths, server.events, server.is_answering = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.is_answering.set()
        server.shutdown()


def flagged(flag, value, admitted=True):
    assign = {"posthog_flag": flag, "variants": {value: "b/second"}}
    return {
        "primary": "a/first",
        "assign": assign,
        "override": {"b/second": "tried"} if admitted else {},
    }


def position(text):
    return int(hashlib.sha1(text.encode()).hexdigest()[:15], 16) / (2**60 - 1)


def test_flags_assign_without_blocking_and_events_carry_no_text(tmp_path, upstream, posthog):
    routes = {
        "boolean": flagged("half", True),
        "multivariate": flagged("model", "test"),
        "unknown": flagged("missing", True),
        "held": flagged("model", "test", admitted=False),
    }
    settings = {"host": f"http://127.0.0.1:{posthog.server_port}"}
    users = [f"user-{number}" for number in range(20)]

    def on_arm(route):
        replies = {user: gateway.chat(route, "A private question", user=user) for user in users}
        return {u for u, r in replies.items() if r.headers["x-understudy-assigned"] == "b/second"}

    def intended():
        (status,) = json.loads(gateway.run("status", "multivariate", "--json").stdout)["routes"]
        return {each["name"]: each["share"]["intended_percent"] for each in status["variants"]}

    with serve(tmp_path, upstream, routes, posthog=settings, env=KEYS) as gateway:
        wait_until(lambda: posthog.paths)
        assert on_arm("multivariate") == set()
        assert sum("definitions" in path for path in posthog.paths) == 1

        posthog.is_answering.set()
        wait_until(lambda: on_arm("boolean"))
        assert on_arm("boolean") == {user for user in users if position(f"half.{user}") <= 0.5}
        assert on_arm("multivariate") == {u for u in users if position(f"model.{u}variant") >= 0.3}
        assert on_arm("unknown") == on_arm("held") == set()
        wait_until(lambda: intended() == {"a/first": 30, "b/second": 70}, 20)
        assert gateway.run("rollback", "boolean").returncode == 0

    generations = [
        each["properties"] for each in posthog.events if each["event"] == "$ai_generation"
    ]
    assert len(generations) == len(upstream.since())
    assert {(each["variant"], each["outcome"]) for each in generations} == {
        ("a/first", "ok"),
        ("b/second", "ok"),
    }
    (change,) = (
        each["properties"] for each in posthog.events if each["event"] == "understudy_rollout"
    )
    assert (change["route"], change["change"]) == ("boolean", "rolled_back")
    assert not any(word in json.dumps(posthog.events) for word in ("private", "user-1"))
    assert not any(path.startswith("/flags/?") for path in posthog.paths)
