"""Confirms a promotion, a rollback or an avoidance, and makes it as its command does."""

from contextlib import suppress
from http import HTTPStatus

from litestar import Controller, Response, get, post
from litestar.params import FromQuery, URLEncodedBody
from litestar.response import Redirect
from msgspec import Struct, field

from understudy.evaluation.ledger.moves import (
    AvoidRequest,
    avoid_provider,
    plan,
    restore_provider,
    rollback,
)
from understudy.evaluation.ledger.storage import load_ledgers
from understudy.gateway.console.context import Context, PageContext, queued
from understudy.gateway.console.rendering import render, url
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import commands
from understudy.policies.ledger.standing import standing_of
from understudy.policies.routing import Variant


class PromotionForm(Struct, frozen=True):
    route: str = ""
    candidate: str = ""
    fingerprint: str = ""
    role: str = field(default="", name="as")
    # Litestar gives a list only when several boxes are ticked.
    accept: tuple[str, ...] | str = ()
    force: str = ""
    reason: str = ""

    @property
    def waived(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.accept] if isinstance(self.accept, str) else self.accept))


class RollbackForm(Struct, frozen=True):
    route: str = ""
    fingerprint: str = ""
    reason: str = ""


class PromotionPages(Controller):
    @get("/promote")
    @queued
    def confirm(
        self, context: Context, route: FromQuery[str] = "", candidate: FromQuery[str] = ""
    ) -> Response[bytes]:
        return _promotion_page(context, PromotionForm(route, candidate))

    @post("/promote")
    @queued
    def submit(self, context: Context, data: URLEncodedBody[PromotionForm]) -> Response[bytes]:
        from understudy.evaluation.gate.promotion import PromotionResult, promote
        from understudy.evaluation.gate.verdict import candidate_named

        route, name, policy = context.known_route(data.route), data.candidate, context.policy
        if candidate_named(route, policy.routes[route], name).fingerprint != data.fingerprint:
            refusal = f"The policy has changed {name} since you looked. Look again."
            return _promotion_page(context, data, refusal)
        try:
            terms = commands.Terms(
                hold=data.role == "arm",
                accept=data.waived,
                force=bool(data.force),
                reason=data.reason,
            )
            promotion = promote(
                context.store, policy, route, name, terms, who=context.who, now=context.now
            )
        except ConfigError as error:
            return _promotion_page(context, data, str(error))
        if promotion.result is PromotionResult.REFUSED:
            return _promotion_page(context, data, promotion.message)
        recorded = promotion.changes[-1].id if promotion.result is PromotionResult.DONE else None
        return Redirect(url("route", route=route, recorded=recorded), status_code=303)


class RollbackPages(Controller):
    @get("/rollback", is_urgent=True)
    @queued
    def confirm(self, context: Context, route: FromQuery[str] = "") -> Response[bytes]:
        choices = rollback_choices(context, context.known_route(route))
        return render(context.request, "rollback", route=route, choices=choices)

    @post("/rollback")
    @queued
    def submit(self, context: Context, data: URLEncodedBody[RollbackForm]) -> Redirect:
        # With no variant named, a second click would roll back a second one.
        if not data.fingerprint:
            raise ConfigError("Choose the variant to roll back.")
        route, who, now = context.known_route(data.route), context.who, context.now
        store, policy, reason = context.store, context.policy, data.reason
        changes = rollback(store, policy, route, data.fingerprint, who=who, reason=reason, now=now)
        return Redirect(url("route", route=route, recorded=changes[-1].id), status_code=303)


class AvoidancePages(Controller):
    @get("/avoid")
    @queued
    def confirm(
        self, context: Context, route: FromQuery[str] = "", provider: FromQuery[str] = ""
    ) -> Response[bytes]:
        route = context.known_route(route)
        return render(context.request, "avoid", route=route, provider=provider)

    # It waits for OpenRouter's catalog, and no rollback may wait for that.
    @post("/avoid", is_urgent=False)
    @queued
    def submit(self, context: Context, data: URLEncodedBody[AvoidRequest]) -> Redirect:
        route, who, now = context.known_route(data.route), context.who, context.now
        store, policy = context.store, context.policy
        changes = avoid_provider(store, policy, data, context.read_providers, who=who, now=now)
        return Redirect(url("route", route=route, recorded=changes[-1].id), status_code=303)

    @post("/restore")
    @queued
    def restore(self, context: Context, data: URLEncodedBody[AvoidRequest]) -> Redirect:
        route, who, now = context.known_route(data.route), context.who, context.now
        changes = restore_provider(context.store, route, data.provider, who=who, now=now)
        recorded = changes[-1].id if changes else None
        return Redirect(url("route", route=route, recorded=recorded), status_code=303)


def rollback_choices(context: PageContext, route: str) -> list[tuple[Variant, str]]:
    """Each variant that can be rolled back and its successor, found by trying it on a copy. The
    command's default leads."""
    with context.store.read() as db:
        ledger = load_ledgers(db, [route]).get(route)
    if ledger is None:
        return []
    policy = context.policy
    serving = standing_of(ledger, route, policy.routes[route]).lineup.shares()
    found: dict[str, tuple[Variant, str]] = {}
    for asked in (None, *(arm.variant.fingerprint for arm in serving)):
        with suppress(ConfigError):
            _, (*_, event) = commands.roll_back(ledger, policy, route, asked, "", context.now)
            if event.variant:
                found.setdefault(event.variant.fingerprint, (event.variant, event.evidence["to"]))
    return list(found.values())


def _promotion_page(
    context: PageContext, form: PromotionForm, refusal: str = ""
) -> Response[bytes]:
    report = context.gate_report(form.route, form.candidate)
    # A variant that the policy wants as an arm needs admitting, and not the primary's place.
    held = plan(context.store, context.policy, only=form.route).standings[form.route].held
    places = {it.asked_in for it in held if it.variant.fingerprint == report.candidate.fingerprint}
    is_arm = bool(places) and "primary" not in places
    return render(
        context.request,
        "promote",
        HTTPStatus.CONFLICT if refusal else HTTPStatus.OK,
        report=report,
        rollout=context.policy.routes[form.route].rollout,
        refusal=refusal,
        holds=form.role == "arm" if refusal else is_arm,
        form=form,
    )
