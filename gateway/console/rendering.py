"""Templates as responses. Whatever they print is escaped, and no stored text can run or load."""

import secrets
import zlib
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import msgspec
from litestar import Response
from litestar.utils.empty import value_or_default
from litestar.utils.scope.state import ScopeState
from markupsafe import Markup

from understudy.evaluation import units
from understudy.evaluation.reports import gate as gate_wording
from understudy.evaluation.reports import status as status_wording
from understudy.gateway.console.access import CSRF_COOKIE, AnyRequest

if TYPE_CHECKING:
    import jinja2

STATIC = Path(__file__).parent / "static"

_POLICY = (
    "default-src 'none'; script-src {0}; style-src {0}; font-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY.format("'self'"),
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    # With `no-referrer`, our own forms would be sent with `Origin: null`.
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def render(
    request: AnyRequest, template: str, status: int = HTTPStatus.OK, /, **values: object
) -> Response[bytes]:
    """Litestar's `Template` would load Jinja at start-up, and render on the event loop."""
    headers = dict(_HEADERS)
    if is_signed_in := request.state.get("is_signed_in", False):
        new_token = value_or_default(ScopeState.from_scope(request.scope).csrf_token, "")
        values["csrf_token"] = request.cookies.get(CSRF_COOKIE, new_token)
    else:
        # A stranger gets no files, so the page carries its own style and script.
        values["nonce"] = nonce = secrets.token_urlsafe(16)
        headers["content-security-policy"] = _POLICY.format(f"'nonce-{nonce}'")
    html = _environment().get_template(f"{template}.html").render(values, is_signed_in=is_signed_in)
    body = html.encode(errors="replace")
    return Response(body, status_code=status, media_type="text/html", headers=headers)


async def add_headers(response: Response[Any]) -> Response[Any]:
    """For what is not a page: redirects, downloads and static files."""
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def url(page: str, **fields: object) -> str:
    """Names go in the query, since they may hold slashes."""
    query = urlencode({name: value for name, value in fields.items() if value}, safe="/")
    return f"/{page}?{query}" if query else f"/{page}"


def _prose(sentences: str) -> Markup:
    """Our own sentences put commands and keys between backticks."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(units.printable(sentences).split("`"))
    )


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
        autoescape=True,
        # A direction override in stored text could make it read as something else.
        finalize=lambda value: units.printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    static = b"".join(file.read_bytes() for file in sorted(STATIC.rglob("*")) if file.is_file())
    environment.globals |= {
        "url": url,
        "units": units,
        "gate_words": gate_wording,
        "status_words": status_wording,
        "static_version": f"{zlib.crc32(static):08x}",
    }
    environment.filters |= {
        "prose": _prose,
        "json": lambda value: msgspec.json.encode(value).decode(),
        "number": "{:,.0f}".format,
        "rate": units.rate_text,
        "ms": units.ms_text,
        "usd": units.usd_text,
        "utc": units.utc_text,
    }
    return environment
