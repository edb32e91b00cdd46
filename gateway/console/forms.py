"""Confirms a promotion, a rollback or an avoidance, and makes it as its command does: once, and
only against the state that its form showed."""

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
from understudy.evaluation.ledger.storage import (
    DECISIONS,
    LastSeen,
    StaleDecision,
    history,
    load_ledgers,
)
from understudy.gateway.console.context import Context, PageContext, number, queued
from understudy.gateway.console.rendering import render, url
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import commands
from understudy.policies.ledger.standing import standing_of
from understudy.policies.ledger.state import ChangeKind
from understudy.policies.routing import Variant

_OF_PROVIDERS = (ChangeKind.PROVIDER_AVOIDED, ChangeKind.PROVIDER_RESTORED)


class PromotionForm(Struct, frozen=True):
    route: str = ""
    candidate: str = ""
    fingerprint: str = ""
    # The latest change on the record when the form was opened.
    seen: str = ""
    role: str = field(default="", name="as")
    # Litestar gives a list only when several boxes are ticked.
    accept: tuple[str, ...] | str = ()
    force: str = ""
    reason: str = ""

    @property
    def waived(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.accept] if isinstance(self.accept, str) else self.accept))

    @property
    def kind(self) -> ChangeKind:
        if self.force:
            return ChangeKind.FORCED
        return ChangeKind.ADMITTED if self.role == "arm" else ChangeKind.PROMOTED


class RollbackForm(Struct, frozen=True):
    route: str = ""
    fingerprint: str = ""
    seen: str = ""
    reason: str = ""


class AvoidForm(AvoidRequest, frozen=True):
    seen: str = ""


class RollbackChoice(Struct, frozen=True):
    variant: Variant
    # None for one that was let in and has no share.
    successor: Variant | None


class PromotionPages(Controller):
    @get("/promote", is_form=True)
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
        if (data.force or data.waived) and not data.reason.strip():
            return _promotion_page(context, data, "That goes on the record, so give a reason.")
        terms = commands.Terms(data.role == "arm", data.waived, bool(data.force), data.reason)
        # Another rollout's last step changes the model that this one would replace.
        seen = _seen(data.seen, (*DECISIONS, ChangeKind.STEPPED))
        store, who, now = context.store, context.who, context.now
        try:
            promotion = promote(store, policy, route, name, terms, who=who, now=now, seen=seen)
        except StaleDecision as stale:
            return _when_stale(context, route, stale, data.kind, data.fingerprint)
        except ConfigError as error:
            return _promotion_page(context, data, str(error))
        if promotion.result is PromotionResult.REFUSED:
            return _promotion_page(context, data, promotion.message)
        recorded = promotion.changes[-1].id if promotion.result is PromotionResult.DONE else None
        return Redirect(url("route", route=route, recorded=recorded), status_code=303)


class RollbackPages(Controller):
    @get("/rollback", is_form=True, is_urgent=True)
    @queued
    def confirm(self, context: Context, route: FromQuery[str] = "") -> Response[bytes]:
        seen = latest_change(context)
        choices = rollback_choices(context, context.known_route(route))
        return render(context.request, "rollback", route=route, choices=choices, seen=seen)

    @post("/rollback")
    @queued
    def submit(self, context: Context, data: URLEncodedBody[RollbackForm]) -> Response[bytes]:
        if not (key := data.fingerprint):
            raise ConfigError("Choose the variant to roll back.")
        route, who, now = context.known_route(data.route), context.who, context.now
        store, policy, reason, seen = context.store, context.policy, data.reason, _seen(data.seen)
        try:
            changes = rollback(
                store, policy, route, key, who=who, reason=reason, now=now, seen=seen
            )
        except StaleDecision as stale:
            return _when_stale(context, route, stale, ChangeKind.ROLLED_BACK, key)
        return Redirect(url("route", route=route, recorded=changes[-1].id), status_code=303)


class AvoidancePages(Controller):
    @get("/avoid", is_form=True)
    @queued
    def confirm(
        self, context: Context, route: FromQuery[str] = "", provider: FromQuery[str] = ""
    ) -> Response[bytes]:
        route = context.known_route(route)
        seen = latest_change(context)
        return render(context.request, "avoid", route=route, provider=provider, seen=seen)

    # It waits for OpenRouter's catalog, and no rollback may wait for that.
    @post("/avoid", is_urgent=False)
    @queued
    def submit(self, context: Context, data: URLEncodedBody[AvoidForm]) -> Response[bytes]:
        route, who, now = context.known_route(data.route), context.who, context.now
        store, policy, providers = context.store, context.policy, context.read_providers
        seen = _seen(data.seen, _OF_PROVIDERS)
        try:
            changes = avoid_provider(store, policy, data, providers, who=who, now=now, seen=seen)
        except StaleDecision as stale:
            return _when_stale(context, route, stale, ChangeKind.PROVIDER_AVOIDED, data.provider)
        return Redirect(url("route", route=route, recorded=changes[-1].id), status_code=303)

    @post("/restore")
    @queued
    def restore(self, context: Context, data: URLEncodedBody[AvoidForm]) -> Response[bytes]:
        route, who, now = context.known_route(data.route), context.who, context.now
        store, seen = context.store, _seen(data.seen, _OF_PROVIDERS)
        try:
            changes = restore_provider(store, route, data.provider, who=who, now=now, seen=seen)
        except StaleDecision as stale:
            return _when_stale(context, route, stale, ChangeKind.PROVIDER_RESTORED, data.provider)
        recorded = changes[-1].id if changes else None
        return Redirect(url("route", route=route, recorded=recorded), status_code=303)


def rollback_choices(context: PageContext, route: str) -> list[RollbackChoice]:
    """Found by trying each on a copy. The command's default leads."""
    with context.store.read() as db:
        ledger = load_ledgers(db, [route]).get(route)
    if ledger is None:
        return []
    policy = context.policy
    shares = standing_of(ledger, route, policy.routes[route]).lineup.shares()
    serving = [arm.variant.fingerprint for arm in shares]
    former = {variant.fingerprint for variant in ledger.former}
    found: dict[str, RollbackChoice] = {}
    for asked in (None, *serving, *(key for key in ledger.admitted if key not in former)):
        with suppress(ConfigError):
            _, (*_, event) = commands.roll_back(ledger, policy, route, asked, "", context.now)
            if variant := event.variant:
                successor = event.other if variant.fingerprint in serving else None
                found.setdefault(variant.fingerprint, RollbackChoice(variant, successor))
    return list(found.values())


def latest_change(context: PageContext) -> int:
    """To be read before the state that a form shows, so that it is never the newer of the two."""
    return max((change.id for change in history(context.store, limit=1)), default=0)


def _seen(typed: str, kinds: tuple[ChangeKind, ...] = DECISIONS) -> LastSeen | None:
    """A script may leave it out, and then acts on whatever it finds, as a command does."""
    return LastSeen(number(typed, 0), kinds) if typed else None


def _when_stale(
    context: PageContext, route: str, stale: StaleDecision, kind: ChangeKind, subject: str
) -> Response[bytes]:
    """A second click, or someone else who asked for the same, has got what it wanted. `subject` is
    a variant's fingerprint, or a provider."""
    decisions = [it for it in stale.missed if it.kind is not ChangeKind.STEPPED]
    done = {(it.kind, it.fingerprint or it.evidence["provider"].casefold()) for it in decisions}
    if done == {(kind, subject.strip().casefold())}:
        return Redirect(url("route", route=route, recorded=decisions[-1].id), status_code=303)
    return render(context.request, "stale", HTTPStatus.CONFLICT, route=route, missed=stale.missed)


def _promotion_page(
    context: PageContext, form: PromotionForm, refusal: str = ""
) -> Response[bytes]:
    seen = latest_change(context)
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
        seen=seen,
    )
