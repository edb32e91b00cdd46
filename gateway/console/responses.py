"""Turns a page's reply into HTTP, under a policy that lets no stored text run or load anything."""

import secrets
import zlib
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path

from litestar import Response

from understudy.gateway.console.visit import Download, Page, Redirect, Reply

_STATIC = Path(__file__).parent / "static"
_MEDIA_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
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


@dataclass(frozen=True)
class Frame:
    """What surrounds every page of someone who has signed in."""

    form_token: str
    # False for the reply to a form.
    may_ask_again: bool


def respond(reply: Reply, frame: Frame | None) -> Response[bytes]:
    match reply:
        case Redirect(to):
            headers = _HEADERS | {"location": to}
            return Response(b"", status_code=HTTPStatus.SEE_OTHER, headers=headers)
        case Download(file_name, json_lines):
            headers = _HEADERS | {"content-disposition": f'attachment; filename="{file_name}"'}
            return Response(json_lines, status_code=200, media_type="text/plain", headers=headers)
        case Page():
            return _as_html(reply, frame)


def static_file(path: str) -> Response[bytes] | None:
    if (content := _static_files().get(path)) is None:
        return None
    headers = _HEADERS | {"cache-control": "private, max-age=3600"}
    return Response(content, media_type=_MEDIA_TYPES[Path(path).suffix], headers=headers)


def _as_html(page: Page, frame: Frame | None) -> Response[bytes]:
    from understudy.gateway.console.rendering import render

    if frame:
        headers, html = _HEADERS, render(page, frame=frame, static_version=_static_version())
    else:
        # A stranger gets no files, so the page carries its own style and script.
        nonce = secrets.token_urlsafe(16)
        headers = _HEADERS | {"content-security-policy": _POLICY.format(f"'nonce-{nonce}'")}
        html = render(page, frame=None, nonce=nonce)
    body = html.encode(errors="replace")
    return Response(body, status_code=page.status, media_type="text/html", headers=headers)


@cache
def _static_files() -> dict[str, bytes]:
    return {
        f"/static/{file.relative_to(_STATIC).as_posix()}": file.read_bytes()
        for file in sorted(_STATIC.rglob("*"))
        if file.suffix in _MEDIA_TYPES
    }


@cache
def _static_version() -> str:
    return f"{zlib.crc32(b''.join(_static_files().values())):08x}"
