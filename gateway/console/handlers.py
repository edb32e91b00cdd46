"""The console's one door: every request is checked here, and every page is run from here."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib import import_module
from typing import Any
from urllib.parse import parse_qs

import structlog
from litestar import Request, Response, Router, get, post
from litestar.handlers import HTTPRouteHandler

from understudy.evaluation.store.database import Store, StoreError, store_problem
from understudy.gateway.console.access import SESSION_S, Access, is_from_elsewhere
from understudy.gateway.console.lane import Busy, Lane
from understudy.gateway.console.responses import Frame, respond, static_file
from understudy.gateway.console.visit import NotFound, Page, Redirect, Reply, Visit, problem
from understudy.gateway.telemetry import metrics
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError

log = structlog.get_logger()

# The module in `pages` behind each path, which is imported when it is first asked for.
PAGES = {
    "/": "overview",
    "/route": "route",
    "/candidate": "candidate",
    "/cases": "cases",
    "/promote": "promote",
    "/rollback": "rollback",
    "/history": "history",
    "/runs": "runs",
    "/run": "run",
}
# These confirm with `show` and act with `submit`.
CHANGES = ("/promote", "/rollback")
COOKIE = "understudy_session"

_MOST_FORM_BYTES = 64 * 1024
# Browsers read `//host` and `/\host` as another site.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")

_NOT_FOUND = problem(HTTPStatus.NOT_FOUND, "Not found", "The console has no such page.")
_BUSY = problem(
    HTTPStatus.SERVICE_UNAVAILABLE,
    "The console is busy",
    "It keeps its work short so that serving never waits for it. Try again in a moment.",
)
_FORGED = problem(
    HTTPStatus.FORBIDDEN,
    "Nothing was changed",
    "This form came from another site, or from an earlier sign-in. Open it again from the console.",
)

AnyRequest = Request[Any, Any, Any]


class Console:
    def __init__(self, store: Store, current_policy: Callable[[], Policy], token: str) -> None:
        self._store = store
        self._current_policy = current_policy
        self._access = Access(token)
        # Two, so that a rollback never waits behind pages.
        self._pages, self._changes = Lane(), Lane()

    def router(self) -> Router:
        handlers = [
            _on(get(list(PAGES)), self._show),
            _on(get("/{rest:path}"), self._show_file),
            _on(post(list(CHANGES)), self._submit),
            _on(post("/sign-in"), self._sign_in),
            _on(post("/sign-out"), self._sign_out),
        ]
        return Router("/", route_handlers=handlers, request_max_body_size=_MOST_FORM_BYTES)

    async def _show(self, request: AnyRequest) -> Response[bytes]:
        query = request.scope["query_string"].decode(errors="replace")
        if not (frame := self._frame(request)):
            return _ask_for_token(f"{request.scope['path']}?{query}".rstrip("?"))
        lane = self._changes if request.scope["path"] == "/rollback" else self._pages
        return await self._run(lane, "show", request, frame, parse_qs(query))

    async def _show_file(self, request: AnyRequest) -> Response[bytes]:
        if not (frame := self._frame(request)):
            return _ask_for_token("/")
        return static_file(request.scope["path"]) or respond(_NOT_FOUND, frame)

    async def _submit(self, request: AnyRequest) -> Response[bytes]:
        if not (frame := self._frame(request)):
            return _ask_for_token("/")
        form = await _form(request)
        if self._is_forged(request, form):
            return respond(_FORGED, frame)
        return await self._run(self._changes, "submit", request, frame, form)

    async def _sign_in(self, request: AnyRequest) -> Response[bytes]:
        if is_from_elsewhere(request.headers):
            return respond(_FORGED, None)
        form = await _form(request)
        wanted = form.get("next", ["/"])[0]
        if not self._access.is_token(form.get("token", [""])[0].strip()):
            log.warning("console_sign_in_refused", client=_client(request))
            return _ask_for_token(wanted, was_wrong=True)
        response = respond(Redirect(wanted if _LOCAL_PATH.fullmatch(wanted) else "/"), None)
        response.set_cookie(
            COOKIE,
            self._access.new_session(secrets.token_hex(12), time.time()),
            max_age=SESSION_S,
            httponly=True,
            samesite="lax",
            secure=request.headers.get("origin", "").startswith("https://"),
        )
        return response

    async def _sign_out(self, request: AnyRequest) -> Response[bytes]:
        if self._is_forged(request, await _form(request)):
            return respond(_FORGED, self._frame(request))
        response = respond(Redirect("/"), None)
        response.delete_cookie(COOKIE)
        return response

    def _frame(self, request: AnyRequest) -> Frame | None:
        """None for a stranger."""
        session = request.cookies.get(COOKIE, "")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and self._access.is_token(token.strip())
        if not (has_token or self._access.is_session(session, time.time())):
            return None
        return Frame(self._access.form_token(session), may_ask_again=request.method == "GET")

    def _is_forged(self, request: AnyRequest, form: dict[str, list[str]]) -> bool:
        # Bearer requests too: a proxy may add that header to whatever a browser sends.
        session, given = request.cookies.get(COOKIE, ""), form.get("csrf", [""])[0]
        return is_from_elsewhere(request.headers) or not self._access.is_form_token(session, given)

    async def _run(
        self, lane: Lane, verb: str, request: AnyRequest, frame: Frame, fields: dict[str, list[str]]
    ) -> Response[bytes]:
        page, who = PAGES[request.scope["path"]], f"console from {_client(request)}"

        def work() -> Response[bytes]:
            visit = Visit(self._store, self._current_policy(), time.time(), fields, who)
            try:
                module = import_module(f"understudy.gateway.console.pages.{page}")
                reply: Reply = getattr(module, verb)(visit)
                return respond(reply, frame)
            except Exception as error:
                return respond(_explained(error, page), frame)

        try:
            return await lane.run(work)
        except Busy:
            return respond(_BUSY, frame)


def _explained(error: Exception, page: str) -> Page:
    if isinstance(error, NotFound):
        return problem(HTTPStatus.NOT_FOUND, "Not found", str(error))
    if isinstance(error, ConfigError):
        return problem(HTTPStatus.CONFLICT, "That cannot be done", str(error))
    metrics.chore_failures.of("console").inc()
    if isinstance(error, StoreError):
        message = f"Serving goes on from its last known state. It says: {store_problem(error)}"
        return problem(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be used", message)
    log.exception("request_crashed", page=page)
    message = "This is a fault in the console. The gateway's log has the place."
    return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "This page failed", message)


def _on(
    route: HTTPRouteHandler, handle: Callable[[AnyRequest], Awaitable[Response[bytes]]]
) -> HTTPRouteHandler:
    async def handler(request: AnyRequest) -> Response[bytes]:
        return await handle(request)

    return route(handler)


def _ask_for_token(wanted: str, *, was_wrong: bool = False) -> Response[bytes]:
    page = Page("sign_in", {"next": wanted, "was_wrong": was_wrong}, HTTPStatus.UNAUTHORIZED)
    response = respond(page, None)
    response.set_header("www-authenticate", "Bearer")
    return response


async def _form(request: AnyRequest) -> dict[str, list[str]]:
    return parse_qs((await request.body()).decode(errors="replace"))


def _client(request: AnyRequest) -> str:
    return request.client.host if request.client else "unknown"
