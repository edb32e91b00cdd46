"""Who may use the console. A session is signed with the token that opened it and stored nowhere, so
every replica that has the token accepts it, and a new token ends them all."""

import hashlib
import hmac
import math
import re
import secrets
import time
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import IPv6Address, ip_network
from typing import Any

import structlog
from litestar import Request, Response
from litestar.connection import ASGIConnection
from litestar.exceptions import HTTPException, NotAuthorizedException, PermissionDeniedException
from litestar.handlers import BaseRouteHandler
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Receive, Scope, Send

log = structlog.get_logger()

SESSION_S = 7 * 86_400
SESSION_COOKIE = "understudy_session"

_SESSION = re.compile(r"(v1\.([0-9]{1,12})\.[0-9a-f]+)\.([0-9a-f]{64})")
_FREE_GUESSES = 5
_LONGEST_WAIT_S = 60
_FORGIVEN_AFTER_S = 900
_MOST_ADDRESSES = 1024
_FORGED = (
    "This form came from another site, or from an earlier sign-in. Open it again from the console."
)

AnyRequest = Request[Any, Any, Any]


class TooManyGuesses(HTTPException):
    status_code = HTTPStatus.TOO_MANY_REQUESTS


class Token:
    def __init__(self, token: str, *, may_change: bool) -> None:
        self._key = token.encode(errors="replace")
        self.may_change = may_change

    def matches(self, given: str) -> bool:
        # Comparing signatures hides the token's length as well.
        return hmac.compare_digest(self.sign(b"token", given), self.sign(b"token", self._key))

    def new_session(self, nonce_hex: str, now: float) -> str:
        claim = f"v1.{int(now) + SESSION_S}.{nonce_hex}"
        return f"{claim}.{self.sign(b'session', claim)}"

    def is_session(self, session: str, now: float) -> bool:
        if not (parts := _SESSION.fullmatch(session)):
            return False
        claim, expires_at, signature = parts.groups()
        is_ours = hmac.compare_digest(signature, self.sign(b"session", claim))
        return is_ours and now < int(expires_at)

    def sign(self, purpose: bytes, value: str | bytes) -> str:
        signed = value.encode(errors="replace") if isinstance(value, str) else value
        return hmac.digest(self._key, purpose + b":" + signed, hashlib.sha256).hex()


@dataclass(frozen=True)
class Visitor:
    token: Token
    # Blank for a script, which sends the token itself.
    session: str = ""

    @property
    def form_token(self) -> str:
        return self.token.sign(b"form", self.session)


class WrongGuesses:
    """After a few, an address waits twice as long each time. No guess is looked at meanwhile, the
    right one included, or guesses could simply be sent all at once."""

    def __init__(self) -> None:
        # The count, and the time of the latest.
        self._by_address: dict[str, tuple[int, float]] = {}

    def wait_s(self, address: str, now: float) -> float:
        count, at = self._by_address.get(self._key(address, now), (0, 0))
        if count < _FREE_GUESSES:
            return 0
        return max(0, at + min(2 << min(count - _FREE_GUESSES, 10), _LONGEST_WAIT_S) - now)

    def add(self, address: str, now: float) -> None:
        key = self._key(address, now)
        count, _ = self._by_address.pop(key, (0, 0))
        self._by_address[key] = count + 1, now

    def _key(self, address: str, now: float) -> str:
        known = self._by_address
        while known and known[oldest := next(iter(known))][1] < now - _FORGIVEN_AFTER_S:
            del known[oldest]
        if ":" in address and not IPv6Address(address).ipv4_mapped:
            # One machine usually has a whole /64.
            address = str(ip_network((address.partition("%")[0], 64), strict=False))
        # Those that find no room share one count, so more addresses bring no more guesses.
        return address if address in known or len(known) < _MOST_ADDRESSES else ""


class Access:
    def __init__(self, admin_token: str, read_token: str = "") -> None:
        self._tokens = [Token(admin_token, may_change=True)]
        self._tokens += [Token(read_token, may_change=False)] if read_token else []
        self._wrong = WrongGuesses()

    def __deepcopy__(self, _: object) -> "Access":
        """Litestar copies a router with its middleware, which would count guesses apart."""
        return self

    def check(self, request: AnyRequest, given: str) -> Token | None:
        """Raises TooManyGuesses."""
        address, now = client_address(request), time.monotonic()
        if wait_s := math.ceil(self._wrong.wait_s(address, now)):
            detail = f"Too many wrong tokens came from this address. Try again in {wait_s} s."
            raise TooManyGuesses(detail, headers={"retry-after": str(wait_s)})
        token = next((it for it in self._tokens if it.matches(given.strip())), None)
        if token is None:
            self._wrong.add(address, now)
            log.warning("console_sign_in_refused", client=address)
        return token

    def sessions(self, request: AnyRequest) -> dict[str, Visitor]:
        """By cookie. A browser also sends those of the host's other gateways."""
        return {
            name: Visitor(token, session)
            for token in self._tokens
            for name, session in request.cookies.items()
            if name.startswith(SESSION_COOKIE) and token.is_session(session, time.time())
        }

    def visitor(self, request: AnyRequest) -> Visitor | None:
        if sessions := self.sessions(request):
            return next(iter(sessions.values()))
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        token = self.check(request, given) if scheme.lower() == "bearer" else None
        return Visitor(token) if token else None

    def sign_in(self, request: AnyRequest, response: Response[Any], token: Token) -> None:
        # A session that is already open stays, and so do the forms in its other tabs.
        if any(it.token is token for it in self.sessions(request).values()):
            return
        # Browsers share cookies among a host's ports, so each port's has its own name.
        port = re.search(r":([0-9]{1,5})$", request.headers.get("host", ""))
        name = f"{SESSION_COOKIE}_{port[1]}" if port else SESSION_COOKIE
        self.sign_out(request, response)
        response.cookies = [it for it in response.cookies if it.key != name]
        session = token.new_session(secrets.token_hex(12), time.time())
        is_https = request.headers.get("origin", "").startswith("https://")
        response.set_cookie(
            name, session, max_age=SESSION_S, httponly=True, samesite="lax", secure=is_https
        )

    def sign_out(self, request: AnyRequest, response: Response[Any]) -> None:
        for name in self.sessions(request):
            response.delete_cookie(name)


class RequireSignIn(ASGIMiddleware):
    exclude_opt_key = "is_public"

    def __init__(self, access: Access) -> None:
        self._access = access

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        request: AnyRequest = Request(scope, receive)
        if not (visitor := self._access.visitor(request)):
            raise NotAuthorizedException
        request.state.visitor = visitor
        is_change = request.method not in ("GET", "HEAD")
        if (is_change or request.route_handler.opt.get("is_form")) and not visitor.token.may_change:
            raise PermissionDeniedException("You signed in with the token that can only read.")
        # Of scripts too: a proxy may add their header to whatever a browser sends.
        if is_change:
            sent = str((await request.form()).get("_csrf_token")).encode(errors="replace")
            if not hmac.compare_digest(sent, visitor.form_token.encode()):
                raise PermissionDeniedException(_FORGED)
        await next_app(scope, receive, send)


def client_address(request: AnyRequest) -> str:
    return request.client.host if request.client else "unknown"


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
        raise PermissionDeniedException(_FORGED)
