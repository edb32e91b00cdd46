"""Templates as responses. Whatever they print is escaped, and no stored text can run or load."""

import re
import secrets
import zlib
from collections.abc import Iterable
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import msgspec
from litestar import Response
from litestar.exceptions import NotFoundException
from markupsafe import Markup

from understudy.evaluation import units
from understudy.evaluation.reports import gate as gate_wording
from understudy.evaluation.reports import history as history_wording
from understudy.evaluation.reports import status as status_wording
from understudy.evaluation.status.health import ALERT_TITLES
from understudy.gateway.console.access import AnyRequest, Visitor
from understudy.gateway.console.answers import lay_out
from understudy.policies import jsonio
from understudy.policies.errors import without_commands
from understudy.policies.routing import labelled

if TYPE_CHECKING:
    import jinja2

STATIC = Path(__file__).parent / "static"

_MOST_DOWNLOAD_BYTES = 32 * 2**20
# Right-to-left text needs these. Unlike an override, they cannot make a word read as another.
_DIRECTION_MARKS = re.compile("([\u202a-\u202c\u2066-\u2069])")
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
    visitor: Visitor | None = request.state.get("visitor")
    if visitor:
        values |= {"csrf_token": visitor.form_token, "may_change": visitor.token.may_change}
    else:
        # A stranger gets no files, so the page carries its own style and script.
        values["nonce"] = nonce = secrets.token_urlsafe(16)
        headers["content-security-policy"] = _POLICY.format(f"'nonce-{nonce}'")
    html = (
        _environment().get_template(f"{template}.html").render(values, is_signed_in=bool(visitor))
    )
    body = html.encode(errors="replace")
    response = Response(body, status_code=status, media_type="text/html", headers=headers)
    if visitor and not visitor.session:
        # Nothing reads it, but scripts written for release 0.1.0 look for it to send it back.
        response.set_cookie("understudy_csrf", visitor.form_token, httponly=True)
    return response


def download(name: str, lines: Iterable[object], if_none: str) -> Response[bytes]:
    """As JSON Lines. It is built in memory, in a process that is meant to stay small."""
    body = bytearray()
    for line in lines:
        body += jsonio.encode(line) + b"\n"
        if len(body) >= _MOST_DOWNLOAD_BYTES:
            break
    if not body:
        raise NotFoundException(if_none)
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(bytes(body), media_type="text/plain", headers=headers)


async def add_headers(response: Response[Any]) -> Response[Any]:
    """For what is not a page: redirects, downloads and static files."""
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def url(page: str, /, **fields: object) -> str:
    """Names go in the query, since they may hold slashes."""
    query = urlencode({name: value for name, value in fields.items() if value}, safe="/")
    return f"/{page}?{query}" if query else f"/{page}"


def _prose(sentences: str) -> Markup:
    """Our own sentences put commands and keys between backticks."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(_visible(without_commands(sentences)).split("`"))
    )


def _visible(text: str) -> str:
    """Stored text as its writer saw it, with what could disguise it spelled out."""
    parts = _DIRECTION_MARKS.split(text.replace("\r\n", "\n").replace("\r", "\n"))
    return "".join(part if index % 2 else units.printable(part) for index, part in enumerate(parts))


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
        autoescape=True,
        finalize=lambda value: _visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    static = b"".join(file.read_bytes() for file in sorted(STATIC.rglob("*")) if file.is_file())
    environment.globals |= {
        "url": url,
        "alert_titles": ALERT_TITLES,
        "units": units,
        "gate_words": gate_wording,
        "history_words": history_wording,
        "labelled": labelled,
        "lay_out": lay_out,
        "status_words": status_wording,
        "static_version": f"{zlib.crc32(static):08x}",
    }
    environment.filters |= {
        "prose": _prose,
        "json": lambda value: msgspec.json.encode(value).decode(),
        "indented": lambda value: msgspec.json.format(msgspec.json.encode(value)).decode(),
        "number": "{:,.0f}".format,
        "rate": units.rate_text,
        "ms": units.ms_text,
        "usd": units.usd_text,
        "utc": units.utc_text,
    }
    return environment
