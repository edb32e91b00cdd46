"""What surrounds the program, both when a release writes its fixtures and when we open them."""

import json
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.gateway import serve, write_policy
from tests.support.simulator import simulate

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "fixtures" / "released" / "0.1.0"
# 2026-01-01 12:00 UTC. All that follows fits in one UTC day, and one 15-minute bucket of traffic.
WRITTEN_AT = 1_767_268_800
OPENED_AT = WRITTEN_AT + 600

_real_time = time.time
_FLAG = {"id": 1, "key": "writer", "filters": {"groups": [{"rollout_percentage": 30}]}}


def clock_at(moment):
    """The environment in which a new process, and each of its children, runs on from `moment`.

    Samples, verdicts, alerts and counts all expire. Moving the clock to them, and not them to the
    clock, leaves every stored byte as the release wrote it.
    """
    folders = [Path(__file__).parent / "clock", ROOT]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, [*folders, os.getenv("PYTHONPATH")]))),
        "TEST_CLOCK_OFFSET_S": str(moment - _real_time()),
    }


def moved_time():
    """`time.time` for this process. A module that keeps hold of it gets the true time back."""
    return _real_time() + float(os.environ.get("TEST_CLOCK_OFFSET_S", 0))


class _Receiver(BaseHTTPRequestHandler):
    """Stands in for PostHog's flags and for a webhook."""

    def do_GET(self):
        flags = [_FLAG | {"active": True}]
        self._reply(200, {"flags": flags, "group_type_mapping": {}, "cohorts": {}})

    def do_POST(self):
        self.server.notices.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self._reply(self.server.webhook_status, {})

    def _reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Site:
    """A copy of the released project in `folder`, pointed at servers on loopback."""

    def __init__(self, folder, upstream, receiver):
        self.folder, self.upstream, self.receiver = folder, upstream, receiver
        url = f"http://127.0.0.1:{receiver.server_port}"
        self.env = {
            "ALERT_WEBHOOK_URL": url,
            "POSTHOG_PROJECT_KEY": "project-key-for-tests",
            "POSTHOG_SECRET_KEY": "secret-key-for-tests",
        }
        self._routes = _read_yaml("understudy.yaml")["routes"]
        self._posthog = {"host": url, "events": False}
        write_policy(folder, upstream, self._routes, posthog=self._posthog)

    def serve(self, *flags):
        return serve(
            self.folder,
            self.upstream,
            self._routes,
            flags=flags,
            env=self.env,
            posthog=self._posthog,
        )


@contextmanager
def open_site(folder, webhook_status=200):
    with (
        simulate(**_read_yaml("scenario.yaml")) as upstream,
        ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver,
    ):
        receiver.notices, receiver.webhook_status = [], webhook_status
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Site(folder, upstream, receiver)
        finally:
            receiver.shutdown()


def _read_yaml(name):
    return YAML(typ="safe").load(RELEASED / "project" / name)
