"""The console's router, with signing in and out, static files, and the page for each error."""

import re
from collections.abc import Callable
from http import HTTPStatus

import structlog
from litestar import Response, Router, get, post
from litestar.datastructures import CacheControlHeader
from litestar.di import Provide
from litestar.exceptions import (
    HTTPException,
    InternalServerException,
    NotAuthorizedException,
    NotFoundException,
    PermissionDeniedException,
)
from litestar.params import FromQuery, URLEncodedBody
from litestar.response import Redirect
from litestar.static_files import create_static_files_router
from msgspec import Struct

from understudy.evaluation.ledger.moves import ReadProviders
from understudy.evaluation.store.database import Store, StoreError, store_problem
from understudy.gateway.console import access, evals, evidence, forms, pages, voting
from understudy.gateway.console.access import AnyRequest
from understudy.gateway.console.context import ConsoleBusy, GatewayState, PageContext, WorkQueue
from understudy.gateway.console.rendering import STATIC, add_headers, render
from understudy.gateway.telemetry import metrics
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError

log = structlog.get_logger()

CONTROLLERS = (
    pages.RoutePages,
    evidence.CandidatePages,
    voting.VotePages,
    evals.EvalPages,
    forms.PromotionPages,
    forms.RollbackPages,
    forms.AvoidancePages,
)
PAGES = [min(it.paths) for each in CONTROLLERS for it in vars(each).values() if isinstance(it, get)]

_MOST_FORM_BYTES = 64 * 1024
# Litestar keeps the last 1,024 forms that it parsed, and anyone can send this one.
_MOST_SIGN_IN_BYTES = 4 * 1024
# Browsers read `//host` and `/\host` as another site.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")
# The last two come from paths that no file could have.
_NO_SUCH_FILE = (NotFoundException, InternalServerException, ValueError)
_WRONG_TOKEN = "That is not this gateway's token. A generated one changes at each start."
_BUSY = "It keeps its work short so that serving never waits for it. Try again in a moment."


class SignInForm(Struct, frozen=True):
    token: str = ""
    next: str = "/"


class Console:
    def __init__(
        self,
        store: Store,
        current_policy: Callable[[], Policy],
        read_providers: ReadProviders,
        gateway_state: Callable[[], GatewayState],
        token: str,
        read_token: str = "",
    ) -> None:
        self._gateway_state = gateway_state
        self._store = store
        self._read_providers = read_providers
        self._current_policy = current_policy
        self._access = access.Access(token, read_token)

    def router(self) -> Router:
        # Two, so that a rollback never waits behind pages.
        reads, changes = WorkQueue(), WorkQueue()

        # Closures, because Litestar deep-copies a router, and with a method would copy the store.
        async def context(request: AnyRequest) -> PageContext:
            is_urgent = request.route_handler.opt.get("is_urgent", request.method == "POST")
            queue = changes if is_urgent else reads
            return PageContext(
                request,
                queue,
                self._store,
                self._current_policy,
                self._read_providers,
                self._gateway_state(),
            )

        @get("/sign-in", is_public=True)
        async def ask_for_token(request: AnyRequest, next: FromQuery[str] = "/") -> Response[bytes]:
            return render(request, "sign_in", next=next, refusal="")

        @post("/sign-in", is_public=True, request_max_body_size=_MOST_SIGN_IN_BYTES)
        async def sign_in(request: AnyRequest, data: URLEncodedBody[SignInForm]) -> Response[bytes]:
            try:
                token = self._access.check(request, data.token)
            except access.TooManyGuesses as error:
                return _sign_in_page(request, data.next, error)
            if token is None:
                return _sign_in_page(request, data.next, NotAuthorizedException(_WRONG_TOKEN))
            wanted = data.next if _LOCAL_PATH.fullmatch(data.next) else "/"
            response = Redirect(wanted, status_code=303)
            self._access.sign_in(request, response, token)
            return response

        # With no form token, so that it works from a tab of an earlier session.
        @post("/sign-out", is_public=True)
        async def sign_out(request: AnyRequest) -> Redirect:
            response = Redirect("/", status_code=303)
            self._access.sign_out(request, response)
            return response

        static = create_static_files_router(
            "/static",
            [STATIC],
            cache_control=CacheControlHeader(private=True, max_age=3600),
            exception_handlers=dict.fromkeys(_NO_SUCH_FILE, _not_found),
        )
        return Router(
            "/",
            route_handlers=[
                *CONTROLLERS,
                ask_for_token,
                sign_in,
                sign_out,
                static,
                _any_other_path,
            ],
            dependencies={"context": Provide(context)},
            middleware=[access.RequireSignIn(self._access)],
            guards=[access.require_same_origin],
            after_request=add_headers,
            exception_handlers={Exception: _error_page},
            request_max_body_size=_MOST_FORM_BYTES,
        )


@get(["/static", "/{rest:path}"])
async def _any_other_path(request: AnyRequest) -> Response[bytes]:
    return _not_found(request)


def _not_found(request: AnyRequest, _: Exception | None = None) -> Response[bytes]:
    return _error_page(request, NotFoundException("The console has no such page."))


def _error_page(request: AnyRequest, error: Exception) -> Response[bytes]:
    path, is_get = request.scope["path"], request.method == "GET"
    if isinstance(error, NotAuthorizedException):
        wanted = f"{path}?{request.scope['query_string'].decode(errors='replace')}".rstrip("?")
        return _sign_in_page(request, wanted if is_get and path in PAGES else "/")
    status, title, message = _explain(error, path)
    is_live = is_get and status == HTTPStatus.SERVICE_UNAVAILABLE
    response = render(request, "problem", status, title=title, message=message, is_live=is_live)
    if isinstance(error, HTTPException):
        response.headers |= error.headers or {}
    return response


def _explain(error: Exception, path: str) -> tuple[int, str, str]:
    match error:
        case ConsoleBusy():
            return HTTPStatus.SERVICE_UNAVAILABLE, "The console is busy", _BUSY
        case PermissionDeniedException():
            return HTTPStatus.FORBIDDEN, "Nothing was changed", error.detail
        case HTTPException(status_code=status):
            return status, HTTPStatus(status).phrase.capitalize(), error.detail
        case ConfigError():
            return HTTPStatus.CONFLICT, "That cannot be done", str(error)
    metrics.chore_failures.of("console").inc()
    if isinstance(error, StoreError):
        message = f"Serving goes on from its last known state. It says: {store_problem(error)}"
        return HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be used", message
    log.exception("request_crashed", page=path)
    message = "This is a fault in the console. The gateway's log has the place."
    return HTTPStatus.INTERNAL_SERVER_ERROR, "This page failed", message


def _sign_in_page(
    request: AnyRequest, wanted: str, refusal: HTTPException | None = None
) -> Response[bytes]:
    status = refusal.status_code if refusal else HTTPStatus.UNAUTHORIZED
    response = render(request, "sign_in", status, next=wanted, refusal=refusal and refusal.detail)
    response.headers |= {"www-authenticate": "Bearer", **((refusal and refusal.headers) or {})}
    return response
