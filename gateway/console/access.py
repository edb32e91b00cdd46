"""Who may use the console. A session is signed with the admin token and stored nowhere, so every
replica that has the token accepts it, and a new token ends them all."""

import hashlib
import hmac
import re
import secrets
import time
from typing import Any

from litestar import Request, Response
from litestar.config.csrf import CSRFConfig
from litestar.connection import ASGIConnection
from litestar.datastructures import Cookie
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from litestar.handlers import BaseRouteHandler
from litestar.middleware import ASGIMiddleware
from litestar.middleware.csrf import CSRFMiddleware, generate_csrf_token
from litestar.types import ASGIApp, Receive, Scope, Send

SESSION_S = 7 * 86_400
SESSION_COOKIE, CSRF_COOKIE = "understudy_session", "understudy_csrf"

_SESSION = re.compile(r"(v1\.([0-9]{1,12})\.[0-9a-f]+)\.([0-9a-f]{64})")

AnyRequest = Request[Any, Any, Any]


class Access:
    def __init__(self, token: str) -> None:
        self._key = token.encode(errors="replace")

    def is_token(self, given: str) -> bool:
        # Comparing signatures hides the token's length as well.
        return hmac.compare_digest(self._sign(b"token", given), self._sign(b"token", self._key))

    def new_session(self, nonce_hex: str, now: float) -> str:
        claim = f"v1.{int(now) + SESSION_S}.{nonce_hex}"
        return f"{claim}.{self._sign(b'session', claim)}"

    def is_session(self, session: str, now: float) -> bool:
        if not (parts := _SESSION.fullmatch(session)):
            return False
        claim, expires_at, signature = parts.groups()
        is_ours = hmac.compare_digest(signature, self._sign(b"session", claim))
        return is_ours and now < int(expires_at)

    def csrf_secret(self, session: str) -> str:
        """One for each session, since any other port of the host can plant a CSRF cookie."""
        return self._sign(b"form", session)

    def sign_in(self, response: Response[Any], *, is_https: bool) -> None:
        session = self.new_session(secrets.token_hex(12), time.time())
        csrf_token = generate_csrf_token(self.csrf_secret(session))
        for name, value in ((SESSION_COOKIE, session), (CSRF_COOKIE, csrf_token)):
            response.set_cookie(
                name, value, max_age=SESSION_S, httponly=True, samesite="lax", secure=is_https
            )

    def _sign(self, purpose: bytes, value: str | bytes) -> str:
        signed = value.encode(errors="replace") if isinstance(value, str) else value
        return hmac.digest(self._key, purpose + b":" + signed, hashlib.sha256).hex()


class RequireSignIn(ASGIMiddleware):
    """Not a guard: those run after the CSRF check, which reads a form and sets a cookie."""

    exclude_opt_key = "is_public"

    def __init__(self, access: Access) -> None:
        self._access = access

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        request: AnyRequest = Request(scope, receive)
        session = request.cookies.get(SESSION_COOKIE, "")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and self._access.is_token(token.strip())
        if not (has_token or self._access.is_session(session, time.time())):
            raise NotAuthorizedException
        request.state.is_signed_in = True
        # Bearer requests too: a proxy may add that header to whatever a browser sends.
        secret = self._access.csrf_secret(session)
        config = CSRFConfig(secret, cookie_name=CSRF_COOKIE, cookie_httponly=True)
        try:
            await CSRFMiddleware(next_app, config)(scope, receive, send)
        except (PermissionDeniedException, TypeError):  # The latter, for a token that is not ASCII.
            # Litestar never replaces a cookie from an earlier secret, so every form would fail.
            is_stale = (await request.form()).get("_csrf_token") == request.cookies.get(CSRF_COOKIE)
            expiry = {"set-cookie": Cookie(CSRF_COOKIE, max_age=0).to_header(header="")}
            raise PermissionDeniedException(headers=expiry if is_stale else None) from None


async def require_same_origin(
    request: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler
) -> None:
    """SameSite is not enough: every port of a host, and every subdomain, is the same site."""
    headers = request.headers
    # The browser's own finding also holds behind a proxy that rewrites Host.
    if site := headers.get("sec-fetch-site"):
        is_ours = site == "same-origin"
    else:
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_ours and request.scope.get("method") not in ("GET", "HEAD"):
        raise PermissionDeniedException
