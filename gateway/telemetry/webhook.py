"""Posts alerts to Slack, Discord or Teams. A webhook's URL is a secret, so it is never logged."""

import html
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlencode

import httpx
import msgspec
import structlog

from understudy.evaluation.live.alerts import Notice
from understudy.evaluation.live.loop import Notify
from understudy.evaluation.units import shortened
from understudy.gateway.outbound_proxy import proxy_for
from understudy.gateway.settings import secret
from understudy.policies.config.policy import Policy
from understudy.policies.config.rollouts import AlertSettings
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

_TIMEOUT_S = 10
_MAX_TEXT = 2000
# Discord takes 2,000 characters, the link's and the backslashes included.
_MAX_DISCORD_TEXT = 1500
_DISCORD_MARKUP = re.compile(r"[\\*_~|<>\[\]`#@]")
_NO_LINK_PREVIEWS = 1 << 2
_DOMAINS = {
    "discord": ("discord.com", "discordapp.com"),
    "teams": ("logic.azure.com", "powerplatform.com", "webhook.office.com"),
}
# The receiver will never take this notice, and those behind it should not wait.
_REJECTED = (400, 413, 422)

log = structlog.get_logger()


def check_webhooks(policy: Policy) -> None:
    """Raises ConfigError now, so that a missing URL is not found out during an incident."""
    for route in policy.routes.values():
        if url := _url(route):
            proxy_for(url)


@asynccontextmanager
async def open_webhook(
    current_policy: Callable[[], Policy], console_url: str | None = None
) -> AsyncIterator[Notify]:
    """Gives the `notify` of `run_watch`."""

    async def notify(notice: Notice) -> bool:
        name = notice.alert.route
        route = current_policy().routes.get(name)
        try:
            if route is None or (url := _url(route)) is None:
                return True
            body = payload(notice, route.alerts, url, console_url)
            # With no transport, httpx would raise on a proxy that is not even meant for this URL.
            transport = httpx.AsyncHTTPTransport(proxy=proxy_for(url))
            async with (
                httpx.AsyncClient(transport=transport, timeout=_TIMEOUT_S) as client,
                # Streamed, so that the reply's body is never read.
                client.stream("POST", url, json=body) as response,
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


def payload(
    notice: Notice, settings: AlertSettings, url: httpx.URL, console_url: str | None
) -> JsonObject:
    """In each format, a name or a reason can neither mention people nor hide a link."""
    alert, link = notice.alert, ""
    title = alert.kind.replace("_", " ")
    if notice.firing:
        text = f"Understudy alert on {alert.route}: {title}. {alert.message}"[:_MAX_TEXT]
    else:
        text = f"Understudy alert cleared on {alert.route}: {title} ({alert.variant})."
    facts = {"version": 1, "firing": notice.firing, "at": notice.at} | msgspec.to_builtins(alert)
    if console_url := settings.console_url or console_url:
        link = facts["url"] = f"{console_url.rstrip('/')}/route?{urlencode({'route': alert.route})}"
    form = _format_of(url) if settings.webhook_format == "auto" else settings.webhook_format
    if form == "discord":
        escaped = _DISCORD_MARKUP.sub(r"\\\g<0>", text)
        return {
            "content": f"{shortened(escaped, _MAX_DISCORD_TEXT)} {link}".strip(),
            "allowed_mentions": {"parse": []},
            "flags": _NO_LINK_PREVIEWS,
        }
    # A Logic App of the user's own has the same host as a Teams workflow, and may read these.
    body = {
        "text": html.escape(f"{text} {link}".strip(), quote=False),
        "mrkdwn": False,
        "understudy": facts,
    }
    return body | _teams_message(text, link) if form == "teams" else body


def _format_of(url: httpx.URL) -> str:
    # Discord has an address that takes Slack's body.
    if not url.path.endswith("/slack"):
        for form, domains in _DOMAINS.items():
            if any(f".{url.host}".endswith(f".{domain}") for domain in domains):
                return form
    return "slack"


def _teams_message(text: str, link: str) -> JsonObject:
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        # Unlike a TextBlock, it is not read as Markdown.
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}],
        "actions": [{"type": "Action.OpenUrl", "title": "Open the console", "url": link}]
        if link
        else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}
