"""Which alerts are due, and what each says: the fault, its place, who is hurt and what to do."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from understudy.evaluation.live.alerts import AlertKind, DueAlert
from understudy.evaluation.live.causes import Explanation, RequestSummary, Stretch, explain
from understudy.evaluation.live.guard import Trip
from understudy.evaluation.live.history import EMPTY, FAILURE, LATENCY
from understudy.evaluation.live.providers import RecentRequests
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.statistics.spike import SpikeDetector
from understudy.evaluation.units import utc_text
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import Change, Guard
from understudy.policies.routing import Variant

ROLLBACK_SHOWN_S = 86_400
_DID = {EMPTY: "was empty on", FAILURE: "failed on", LATENCY: "was slow on"}
_USUAL_ENDINGS = ("", "stop", "end_turn", "completed")
_UNEXPLAINED = Explanation("")


def due_alerts(
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    rollbacks: Sequence[Change],
    now: float,
) -> Iterator[DueAlert]:
    rules = _Rules(name, route, standing, state, now)
    for variant in rules.serving.values():
        if state.history(variant.fingerprint).spike.firing:
            yield rules.empty_spike(variant)
    if state.is_failing:
        yield rules.requests_failing()
    yield from rules.providers_avoided()
    if state.fallback_load.firing:
        yield rules.fallbacks_serving()
    yield from rules.rollbacks_blocked()
    for change in rollbacks:
        if change.at > now - ROLLBACK_SHOWN_S and change.fingerprint not in rules.serving:
            yield rules.rolled_back(change)


def describe_blame(trip: Trip, guard: Guard, recent: RecentRequests | None) -> str:
    blame = (
        f"{_describe(trip, guard)}, against {trip.incumbent_bad} of {trip.incumbent_of} for "
        f"{guard.against.name} at the same time (margin: {trip.margin_points:g} points)."
    )
    culprits = recent.likely_culprits(trip.check) if recent else []
    doubts = (f"The fault may be provider {it.provider}'s: it {it.finding}." for it in culprits)
    return " ".join([blame, *doubts])


class _Rules:
    def __init__(
        self, name: str, route: Route, standing: Standing, state: RouteState, now: float
    ) -> None:
        self._name, self._route, self._standing = name, route, standing
        self._state, self._now = state, now
        self.serving = {arm.variant.fingerprint: arm.variant for arm in standing.lineup.shares()}

    def empty_spike(self, variant: Variant) -> DueAlert:
        spike = self._state.history(variant.fingerprint).spike
        percent = self._route.alerts.normal_empty_percent
        normal = spike.learned_rate * 100 if percent is None else percent
        stretch = Stretch.since(spike.suspect_since, self._recent([variant]), attrgetter("empty"))
        why, (bad, of) = explain(stretch, "empty answers"), _counts(stretch, spike)
        return self._alert(
            AlertKind.EMPTY_SPIKE,
            variant,
            f"{_named(variant)} was empty on {bad} of its last {of} answers. Up to {normal:.3g}% "
            "is normal.",
            why.sentence,
            *_details(stretch.bad),
            _effect_on_users(stretch.bad),
            self._next_step(why, variant),
            why=why,
            faults=stretch.bad,
        )

    def requests_failing(self) -> DueAlert:
        def has_failed(request: RequestSummary) -> bool | None:
            return None if request.failure is None else bool(request.failure)

        failing, primary = self._state.failing, self._standing.incumbent
        recent = self._recent(list(self.serving.values()))
        stretch = Stretch.since(failing.suspect_since, recent, has_failed)
        reasons = Counter(str(it.failure) for it in stretch.bad).most_common(3)
        why, (bad, of) = self._explain(stretch, "failures"), _counts(stretch, failing)
        return self._alert(
            AlertKind.REQUESTS_FAILING,
            primary,
            f"Users are affected: {bad} of the last {of} requests got no answer "
            f"from {_named(primary)} or any other model.",
            f"Cause: {', '.join(f'{reason} ({n})' for reason, n in reasons)}." if reasons else "",
            why.sentence,
            *_details(stretch.bad),
            self._next_step(why, primary),
            causes=[reason for reason, _ in reasons[:1]],
            why=why,
        )

    def providers_avoided(self) -> Iterator[DueAlert]:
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

    def fallbacks_serving(self) -> DueAlert:
        def needed_rescue(request: RequestSummary) -> bool | None:
            return request.failed or request.empty

        primary = self._standing.incumbent
        recent = self._recent([primary])
        began = next((it.at for it in recent if needed_rescue(it)), 0)
        stretch = Stretch.since(began, recent, needed_rescue)
        why, hung = self._explain(stretch, "bad answers"), sum(it.hung for it in stretch.bad)
        is_answered = all(it.is_answered for it in stretch.bad)
        return self._alert(
            AlertKind.FALLBACKS_SERVING,
            primary,
            f"Fallbacks serve over a quarter of the requests, in place of {_named(primary)}.",
            f"It hung or was too slow on {hung} of its last {len(stretch.during)}." if hung else "",
            why.sentence,
            "Users get answers, but from a model that may have passed no gate."
            if is_answered
            else _effect_on_users(stretch.bad),
            self._next_step(why, primary),
            why=why,
            faults=stretch.bad,
        )

    def rollbacks_blocked(self) -> Iterator[DueAlert]:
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

    def rolled_back(self, change: Change) -> DueAlert:
        variant, model = change.variant or "", change.evidence.get("model", "")
        message = (
            f"{_named(Variant(variant, model or variant))} was rolled back to "
            f"{change.evidence.get('to')} by {change.who}. {change.why} It gets no more "
            f"requests as first choice. Next: {self._command('history')}."
        )
        fingerprint = change.fingerprint or ""
        return DueAlert(
            self._name, AlertKind.ROLLED_BACK, variant, fingerprint, message, change.at, model
        )

    def _alert(
        self,
        kind: AlertKind,
        variant: Variant,
        *sentences: str,
        causes: Sequence[str] = (),
        why: Explanation = _UNEXPLAINED,
        faults: Sequence[RequestSummary] = (),
    ) -> DueAlert:
        return DueAlert(
            self._name,
            kind,
            variant.name,
            variant.fingerprint,
            " ".join(filter(None, sentences)),
            self._now,
            variant.model,
            tuple(filter(None, (*causes, why.cause))),
            affects_users=not all(it.is_answered for it in faults),
            hints=(f"provider {why.provider} alone",) if why.provider and not why.cause else (),
            ruled_out=why.ruled_out,
        )

    def _explain(self, stretch: Stretch, faults: str) -> Explanation:
        why = explain(stretch, faults)
        if why.cause or not any(it.failed and not it.provider for it in stretch.bad):
            return why
        recents = filter(None, map(self._state.recent.get, self.serving))
        for absence in (it for recent in recents for it in recent.absences.values()):
            if absence.is_proven:
                name = absence.provider
                return Explanation(f"Provider {name} {absence.finding}.", f"provider {name}", name)
        return why

    def _recent(self, variants: list[Variant]) -> list[RequestSummary]:
        kept = (self._state.recent.get(variant.fingerprint) for variant in variants)
        return sorted((it for each in kept if each for it in each.seen), key=attrgetter("at"))

    def _next_step(self, why: Explanation, variant: Variant) -> str:
        avoided = [it.provider for it in self._standing.lineup.avoided if it.model == variant.model]
        status = f"Next: {self._command('status', '--last', 'hour')}"
        if not why.provider or why.provider in avoided:
            return f"{status}."
        if avoided and {it.provider for it in self._recent([variant])} <= {
            *avoided,
            why.provider,
            "",
        }:
            # No other provider is known to be left.
            return f"{status}, or {self._command('avoid', avoided[-1], '--clear')}."
        avoid = self._command("avoid", why.provider)
        if why.cause:
            return f"Next: {avoid}."
        return f"{status}, or {avoid} if {variant.model} has other providers."

    def _command(self, command: str, *arguments: str) -> str:
        return f"`{shlex.join(['understudy', command, self._name, *arguments])}`"


def _counts(stretch: Stretch, detector: SpikeDetector) -> tuple[int, int]:
    """The detector's own are in the order of reporting, where those who waited come in a run."""
    if stretch.bad:
        return len(stretch.bad), len(stretch.during)
    return detector.suspect.empty, detector.suspect.of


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
    if trip.check in _DID:
        return f"{_named(guard.variant)} {_DID[trip.check]} {share} requests"
    return f"{_named(guard.variant)} drew complaints in {share} replies to {trip.check}"
