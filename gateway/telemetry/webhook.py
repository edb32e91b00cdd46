"""Posts alerts to a Slack-compatible webhook. Its URL is a secret, so it is never logged."""

import html
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import httpx
import msgspec
import structlog

from understudy.evaluation.live.alerts import Notice
from understudy.evaluation.live.loop import Notify
from understudy.gateway.outbound_proxy import proxy_for
from understudy.gateway.settings import secret
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

_TIMEOUT_S = 10
_MAX_TEXT = 2000
# The receiver will never take this notice, and those behind it should not wait.
_REJECTED = (400, 413, 422)

log = structlog.get_logger()


def check_webhooks(policy: Policy) -> None:
    """Raises ConfigError now, so that a missing URL is not found out during an incident."""
    for route in policy.routes.values():
        if url := _url(route):
            proxy_for(url)


@asynccontextmanager
async def open_webhook(current_policy: Callable[[], Policy]) -> AsyncIterator[Notify]:
    """Gives the `notify` of `run_watch`."""

    async def notify(notice: Notice) -> bool:
        name = notice.alert.route
        route = current_policy().routes.get(name)
        try:
            url = _url(route) if route else None
            if url is None:
                return True
            # With no transport, httpx would raise on a proxy that is not even meant for this URL.
            transport = httpx.AsyncHTTPTransport(proxy=proxy_for(url))
            async with (
                httpx.AsyncClient(transport=transport, timeout=_TIMEOUT_S) as client,
                # Streamed, so that the reply's body is never read.
                client.stream("POST", url, json=_payload(notice)) as response,
            ):
                status = response.status_code
        except ConfigError as error:
            log.warning("webhook_failed", route=name, cause=str(error))
            return False
        except httpx.HTTPError as error:
            log.warning("webhook_failed", route=name, cause=type(error).__name__)
            return False
        if not response.is_success:
            log.warning("webhook_failed", route=name, status=status)
        return response.is_success or status in _REJECTED

    # httpx logs each URL that it calls, at INFO.
    logging.getLogger("httpx").setLevel(logging.WARNING)
    yield notify


def _url(route: Route) -> httpx.URL | None:
    if not (variable := route.alerts.webhook_url_env):
        return None
    with suppress(httpx.InvalidURL):
        url = httpx.URL(secret(variable, "the URL of the webhook for alerts"))
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError(f"{variable} should hold a URL that starts with https:// or http://.")


def _payload(notice: Notice) -> JsonObject:
    alert = notice.alert
    title = alert.kind.replace("_", " ")
    if notice.firing:
        text = f"Understudy alert on {alert.route}: {title}. {alert.message}"
    else:
        text = f"Understudy alert cleared on {alert.route}: {title} ({alert.variant})."
    return {
        # Escaped and without markup, a name or a reason can neither mention people nor hide a link.
        "text": html.escape(text[:_MAX_TEXT], quote=False),
        "mrkdwn": False,
        "understudy": {"version": 1, "firing": notice.firing, "at": notice.at}
        | msgspec.to_builtins(alert),
    }
