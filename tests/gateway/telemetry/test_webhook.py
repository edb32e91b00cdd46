import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from structlog.testing import CapturingLogger

from tests.support.ports import free_port
from understudy.evaluation.live.alerts import Alert, AlertKind, Notice
from understudy.gateway.telemetry import webhook
from understudy.gateway.telemetry.webhook import check_webhooks, open_webhook, payload
from understudy.policies.config.policy import Policy
from understudy.policies.config.rollouts import AlertSettings
from understudy.policies.errors import ConfigError

SECRET_PATH = "/services/TESTONLY"
POLICY = Policy.model_validate(
    {
        "routes": {
            "books": {"primary": "lab/old", "alerts": {"webhook_url_env": "ALERT_URL"}},
            "quiet": {"primary": "lab/old"},
        }
    }
)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((self.path, json.loads(body)))
        self.send_response(self.server.status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.status = [], 200
        monkeypatch.setenv("ALERT_URL", f"http://127.0.0.1:{server.server_port}{SECRET_PATH}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def logs(monkeypatch):
    monkeypatch.setattr(webhook, "log", CapturingLogger())
    return webhook.log.calls


async def send(route="books", message="Empty on 6 of 6.", firing=True):
    alert = Alert(route, AlertKind.EMPTY_SPIKE, "lab/old", "0f", message, since=1.0)
    async with open_webhook(lambda: POLICY) as notify:
        return await notify(Notice(alert, firing, at=2.0))


@pytest.mark.anyio
async def test_a_notice_is_slack_json_in_which_text_stays_text(receiver):
    assert await send(message="<!channel> R&D")
    assert await send(firing=False)

    (path, raised), (_, cleared) = receiver.received
    assert path == SECRET_PATH
    assert raised["text"] == "Understudy alert on books: empty spike. &lt;!channel&gt; R&amp;D"
    assert raised["mrkdwn"] is False
    assert cleared["text"] == "Understudy alert cleared on books: empty spike (lab/old)."
    assert [it["understudy"]["firing"] for it in (raised, cleared)] == [True, False]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("status", "done"), [(503, False), (429, False), (307, False), (400, True)]
)
async def test_a_refusal_is_logged_without_the_url(receiver, logs, caplog, status, done):
    receiver.status = status

    with caplog.at_level(logging.DEBUG):
        assert await send() is done

    assert len(receiver.received) == 1
    assert [call.kwargs["status"] for call in logs] == [status]
    assert SECRET_PATH not in f"{logs}{caplog.text}"


@pytest.mark.anyio
async def test_a_receiver_that_is_down_is_tried_again(receiver, logs, monkeypatch):
    monkeypatch.setenv("ALERT_URL", f"http://127.0.0.1:{free_port()}{SECRET_PATH}")

    assert not await send()

    assert [call.kwargs["cause"] for call in logs] == ["ConnectError"]


@pytest.mark.anyio
@pytest.mark.parametrize("route", ["quiet", "removed"])
async def test_a_route_without_a_webhook_sends_nothing(receiver, route):
    assert await send(route)
    assert receiver.received == []


@pytest.mark.parametrize("value", ["", "TESTONLY", "ftp://127.0.0.1/TESTONLY", "http://a:TESTONLY"])
def test_a_bad_url_is_refused_at_the_start_and_not_shown(monkeypatch, value):
    monkeypatch.setenv("ALERT_URL", value)

    with pytest.raises(ConfigError, match="ALERT_URL") as refused:
        check_webhooks(POLICY)

    assert "TESTONLY" not in str(refused.value)


def body_for(url, message="[a](b) @everyone", **settings):
    """Nothing is sent."""
    alert = Alert("my books", AlertKind.EMPTY_SPIKE, "lab/old", "0f", message, since=1.0)
    notice = Notice(alert, True, at=2.0)
    return payload(notice, AlertSettings(**settings), httpx.URL(url), "http://here:8081")


@pytest.mark.parametrize(
    ("url", "settings", "key"),
    [
        ("https://discord.com/api/webhooks/1/x", {}, "content"),
        ("https://discord.com/api/webhooks/1/x/slack", {}, None),
        ("https://notdiscord.com/", {}, None),
        ("https://a.environment.api.powerplatform.com/x", {}, "attachments"),
        ("http://127.0.0.1/", {"webhook_format": "teams"}, "attachments"),
    ],
)
def test_the_format_goes_by_the_host_unless_it_is_set(url, settings, key):
    assert body_for(url, **settings).keys() & {"content", "attachments"} == {key} - {None}


def test_in_discord_text_stays_text_and_fits():
    body = body_for("http://127.0.0.1/", webhook_format="discord")
    long = body_for("http://127.0.0.1/", "*" * 5000, webhook_format="discord")

    assert body["content"].endswith(r"\[a\](b) \@everyone http://here:8081/route?route=my+books")
    assert body["allowed_mentions"] == {"parse": []}
    assert len(long["content"]) <= 2000


def test_in_teams_it_is_a_card_with_no_markdown_and_a_link():
    body = body_for("http://127.0.0.1/", webhook_format="teams", console_url="https://ops.test/")

    card = body["attachments"][0]["content"]
    assert card["body"][0]["inlines"][0]["text"].endswith("[a](b) @everyone")
    assert card["actions"][0]["url"] == "https://ops.test/route?route=my+books"
