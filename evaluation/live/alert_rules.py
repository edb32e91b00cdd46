"""Which alerts are due, and what each says: the fault, its place, who is hurt and what to do."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from understudy.evaluation.live.alerts import Alert, AlertKind
from understudy.evaluation.live.causes import Explanation, IsBad, RequestSummary, explain
from understudy.evaluation.live.guard import Trip
from understudy.evaluation.live.history import EMPTY, FAILURE, LATENCY
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.units import utc_text
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import Change, Guard
from understudy.policies.routing import Variant

ROLLBACK_SHOWN_S = 86_400
DID = {EMPTY: "was empty on", FAILURE: "failed on", LATENCY: "was slow on"}
_USUAL_ENDINGS = ("", "stop", "end_turn", "completed")


def due_alerts(
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    rollbacks: Sequence[Change],
    now: float,
) -> Iterator[Alert]:
    rules = _Rules(name, route, standing, state, now)
    for variant in rules.serving.values():
        if state.history(variant.fingerprint).spike.firing:
            yield rules.empty_spike(variant)
    if state.failing.firing:
        yield rules.requests_failing()
    yield from rules.providers_avoided()
    if state.fallback_load.firing:
        yield rules.fallbacks_serving()
    yield from rules.rollbacks_blocked()
    for change in rollbacks:
        if change.at > now - ROLLBACK_SHOWN_S and change.fingerprint not in rules.serving:
            yield rules.rolled_back(change)


def describe_blame(trip: Trip, guard: Guard) -> str:
    return (
        f"{_describe(trip, guard)}, against {trip.incumbent_bad} of {trip.incumbent_of} for "
        f"{guard.against.name} at the same time (margin: {trip.margin_points:g} points)."
    )


class _Rules:
    def __init__(
        self, name: str, route: Route, standing: Standing, state: RouteState, now: float
    ) -> None:
        self._name, self._route, self._standing = name, route, standing
        self._state, self._now = state, now
        self.serving = {arm.variant.fingerprint: arm.variant for arm in standing.lineup.shares()}

    def empty_spike(self, variant: Variant) -> Alert:
        spike = self._state.history(variant.fingerprint).spike
        percent = self._route.alerts.normal_empty_percent
        normal = spike.learned_rate * 100 if percent is None else percent
        recent, is_empty = self._recent([variant]), attrgetter("empty")
        empties = _faults(recent, is_empty, spike.suspect.of)
        why = explain(recent, is_empty, spike.suspect.of, "empty answers")
        return self._alert(
            AlertKind.EMPTY_SPIKE,
            variant,
            f"{_named(variant)} was empty on {spike.suspect.empty} of its last {spike.suspect.of} "
            f"answers. Up to {normal:.3g}% is normal.",
            why.sentence,
            *_details(empties),
            _effect_on_users(empties),
            self._next_step(why, variant),
            causes=[why.cause],
        )

    def requests_failing(self) -> Alert:
        def has_failed(request: RequestSummary) -> bool | None:
            return None if request.failure is None else bool(request.failure)

        suspect, primary = self._state.failing.suspect, self._standing.incumbent
        recent = self._recent(list(self.serving.values()))
        failures = _faults(recent, has_failed, suspect.of)
        reasons = Counter(str(it.failure) for it in failures).most_common(3)
        why = explain(recent, has_failed, suspect.of, "failures")
        return self._alert(
            AlertKind.REQUESTS_FAILING,
            primary,
            f"Users are affected: {suspect.empty} of the last {suspect.of} requests got no answer "
            f"from {_named(primary)} or any other model.",
            f"Cause: {', '.join(f'{reason} ({n})' for reason, n in reasons)}." if reasons else "",
            why.sentence,
            *_details(failures),
            self._next_step(why, primary),
            causes=[*(reason for reason, _ in reasons[:1]), why.cause],
        )

    def providers_avoided(self) -> Iterator[Alert]:
        for model, variant in {it.model: it for it in reversed(self.serving.values())}.items():
            avoided = [
                it
                for it in self._standing.lineup.avoided
                if it.model == model and it.is_automatic and it.until > self._now
            ]
            if avoided:
                yield self._alert(
                    AlertKind.PROVIDER_AVOIDED,
                    variant,
                    *(f"{it.why} It is avoided until {utc_text(it.until)}." for it in avoided),
                    "Users are now served by the model's other providers.",
                    f"To undo it: {self._command('avoid', avoided[-1].provider, '--clear')}.",
                    causes=[f"provider {it.provider}" for it in avoided],
                )

    def fallbacks_serving(self) -> Alert:
        def needed_rescue(request: RequestSummary) -> bool | None:
            return request.failed or request.empty

        primary = self._standing.incumbent
        recent = self._recent([primary])
        first = next((n for n, it in enumerate(recent) if needed_rescue(it)), 0)
        why = explain(recent, needed_rescue, len(recent) - first, "bad answers")
        return self._alert(
            AlertKind.FALLBACKS_SERVING,
            primary,
            f"Fallbacks serve over a quarter of the requests, in place of {_named(primary)}.",
            why.sentence if why.cause else "",
            "Users get answers, but from a model that may have passed no gate.",
            self._next_step(why if why.cause else Explanation(""), primary),
            causes=[why.cause],
        )

    def rollbacks_blocked(self) -> Iterator[Alert]:
        for guard in self._standing.guards:
            guarding = self._state.guardings[guard.variant.fingerprint]
            trip = guarding.blocked_trip(self._state.history(guarding.against))
            if trip and guard.variant.fingerprint in self.serving:
                yield self._alert(
                    AlertKind.ROLLBACK_BLOCKED,
                    guard.variant,
                    f"{_describe(trip, guard)}. Nothing was rolled back, because "
                    f"{_named(guard.against)} is in trouble too, so users may be affected.",
                    f"Next: {self._command('status', '--last', 'hour')}.",
                )

    def rolled_back(self, change: Change) -> Alert:
        variant, model = change.variant or "", change.evidence.get("model", "")
        message = (
            f"{_named(Variant(variant, model or variant))} was rolled back to "
            f"{change.evidence.get('to')} by {change.who}. {change.why} It gets no more "
            f"requests as first choice. Next: {self._command('history')}."
        )
        fingerprint = change.fingerprint or ""
        return Alert(
            self._name, AlertKind.ROLLED_BACK, variant, fingerprint, message, change.at, model
        )

    def _alert(
        self, kind: AlertKind, variant: Variant, *sentences: str, causes: Sequence[str] = ()
    ) -> Alert:
        message, proven = " ".join(filter(None, sentences)), tuple(filter(None, causes))
        name, fingerprint = variant.name, variant.fingerprint
        return Alert(self._name, kind, name, fingerprint, message, self._now, variant.model, proven)

    def _recent(self, variants: list[Variant]) -> list[RequestSummary]:
        kept = (self._state.recent.get(variant.fingerprint) for variant in variants)
        return sorted((it for each in kept if each for it in each.seen), key=attrgetter("at"))

    def _next_step(self, why: Explanation, variant: Variant) -> str:
        avoided = {it.provider for it in self._standing.lineup.avoided}
        status = f"Next: {self._command('status', '--last', 'hour')}"
        if not why.provider or why.provider in avoided:
            return f"{status}."
        avoid = self._command("avoid", why.provider)
        if why.cause:
            return f"Next: {avoid}."
        return f"{status}, or {avoid} if {variant.model} has other providers."

    def _command(self, command: str, *arguments: str) -> str:
        return f"`{shlex.join(['understudy', command, self._name, *arguments])}`"


def _faults(recent: list[RequestSummary], is_bad: IsBad, latest: int) -> list[RequestSummary]:
    return list(filter(is_bad, [it for it in recent if is_bad(it) is not None][-latest:]))


def _details(faults: list[RequestSummary]) -> Iterator[str]:
    for reason, count in Counter(it.finish_reason for it in faults).most_common(1):
        if reason not in _USUAL_ENDINGS:
            yield f"{count} of them had the finish reason {reason}."
    if ids := [it.generation_id for it in faults if it.generation_id]:
        yield f"The latest was generation {ids[-1]}."


def _effect_on_users(faults: list[RequestSummary]) -> str:
    if unanswered := sum(not it.is_answered for it in faults):
        return f"Users are affected: {unanswered} of those {len(faults)} requests got no answer."
    return "Users are not affected: another model answered each time." if faults else ""


def _named(variant: Variant) -> str:
    return variant.name if variant.name == variant.model else f"{variant.name} ({variant.model})"


def _describe(trip: Trip, guard: Guard) -> str:
    share = f"{trip.bad} of its last {trip.of}"
    if trip.check in DID:
        return f"{_named(guard.variant)} {DID[trip.check]} {share} requests"
    return f"{_named(guard.variant)} drew complaints in {share} replies to {trip.check}"
