"""All that the watch knows of one route, and how traffic changes it."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import msgspec
import sqlalchemy as sa
from msgspec import Struct, field
from msgspec.structs import replace

from understudy.evaluation.live.aliases import AliasTarget
from understudy.evaluation.live.guard import Guarding
from understudy.evaluation.live.history import FallbackLoad, History, feedback_signal
from understudy.evaluation.live.observations import Observation, VariantResult
from understudy.evaluation.live.requests import MatchedFeedback
from understudy.evaluation.statistics.spike import SpikeDetector
from understudy.evaluation.statistics.summaries import percentile
from understudy.evaluation.store.database import upsert
from understudy.evaluation.store.tables import watch_states
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import Guard

_VERSION = 1
MAX_FEEDBACK_NAMES = 20
# Variants and feedback names that have not been seen for this long are forgotten.
_IDLE_S = 30 * 86_400
_LATENCIES = 200
# A gateway reports about this long after a request ends.
_REPORT_LAG_S = 0.25
_MOST_SETTLE_S = 60


class RouteState(Struct):
    version: int = _VERSION
    # Both by fingerprint.
    histories: dict[str, History] = field(default_factory=dict)
    guardings: dict[str, Guarding] = field(default_factory=dict)
    fallback_load: FallbackLoad = field(default_factory=FallbackLoad)
    # When each was last given.
    feedback_names: dict[str, float] = field(default_factory=dict)
    # Of the latest requests that were served.
    latencies_ms: list[float] = field(default_factory=list)
    # Of those that the assigned variant answered.
    answered_ms: list[float] = field(default_factory=list)
    # Its rows in `recent_requests`, which would be slow to count.
    requests_kept: int = 0
    # By fingerprint.
    aliases: dict[str, AliasTarget] = field(default_factory=dict)

    @property
    def settle_s(self) -> float:
        """How long after a moment nearly all the requests that arrived by then are reported."""
        return _reported_after_s(self.latencies_ms, 95)

    @property
    def halfway_s(self) -> float:
        """The same for half of the good answers."""
        return _reported_after_s(self.answered_ms, 50)

    def history(self, fingerprint: str) -> History:
        return self.histories.get(fingerprint) or self.histories.setdefault(fingerprint, History())

    def follow(self, standing: Standing, route: Route, now: float) -> None:
        """Starts and drops guards as the ledger has them."""
        self.guardings = {
            guard.variant.fingerprint: self._guarding(guard) for guard in standing.guards
        }
        for guard in standing.guards:
            guarding = self.guardings[guard.variant.fingerprint]
            guarding.follow(guard, route, self.history(guarding.against))
        if rollout := standing.rollout:
            guarding = self.guardings[rollout.variant.fingerprint]
            if guarding.counted_from != rollout.step_began_at:
                guarding.counted_from, guarding.requests = rollout.step_began_at, 0
                guarding.is_past_step = False
        lineup = standing.lineup
        if self.fallback_load.primary != lineup.primary.fingerprint:
            self.fallback_load = FallbackLoad(lineup.primary.fingerprint)
        in_use = {arm.variant.fingerprint for arm in lineup.shares()}
        in_use |= {variant.fingerprint for variant in lineup.fallbacks}
        self.histories = {
            fingerprint: history
            for fingerprint, history in self.histories.items()
            if fingerprint in in_use or history.last_at > now - _IDLE_S
        }
        self.aliases = {key: it for key, it in self.aliases.items() if key in self.histories}
        for name in [name for name, at in self.feedback_names.items() if at < now - _IDLE_S]:
            del self.feedback_names[name]
            for history in self.histories.values():
                history.rates.pop(feedback_signal(name), None)

    def absorb(self, observations: Sequence[Observation], standing: Standing, route: Route) -> None:
        percent = route.alerts.normal_empty_percent
        normal_empty_rate = None if percent is None else percent / 100
        fallbacks = {variant.fingerprint for variant in standing.lineup.fallbacks}
        if standing.rollout:
            # Its rescues are part of the watch, and the guard judges their number.
            fallbacks.discard(standing.rollout.against.fingerprint)
        for observation in observations:
            assigned = observation.own.fingerprint
            for rescue in observation.rescuers:
                self.history(rescue.fingerprint).note_attempt(rescue, observation.at)
            for result in (observation.own, *observation.rescuers):
                if result.alias_target:
                    self._note_alias(result, observation.at, standing)
            history = self.history(assigned)
            self._guard(observation, history)
            history.note_request(observation, normal_empty_rate)
            if served_by := observation.served_by:
                by_fallback = served_by != assigned and served_by in fallbacks
                self.fallback_load.observe(by_fallback, observation.at)
                self.latencies_ms.append(observation.latency_ms)
            if observation.own.empty is False and not observation.own.failed:
                self.answered_ms.append(observation.latency_ms)
        del self.latencies_ms[:-_LATENCIES], self.answered_ms[:-_LATENCIES]
        self.requests_kept += len(observations)

    def look_ahead(self, young: Sequence[Observation], standing: Standing, route: Route) -> None:
        """Lets a gross fault trip on requests that are past `halfway_s` and not yet settled.

        They are counted on a copy, and here only when their turn comes.
        """
        if not any(each.own.fingerprint in self.guardings for each in young):
            return
        ahead = _decode(msgspec.msgpack.encode(self))
        for guarding in ahead.guardings.values():
            guarding.allow_for_open_requests()
        ahead.absorb(young, standing, route)
        for fingerprint, guarding in self.guardings.items():
            if not guarding.blamed and (trip := ahead.guardings[fingerprint].blamed):
                margin = guarding.checks[trip.check].detector.margin
                guarding.blamed = replace(trip, margin_points=round(margin * 100, 6))

    @property
    def last_at(self) -> float:
        """When its latest request arrived, or 0."""
        return max((history.last_at for history in self.histories.values()), default=0)

    def observe_feedback(self, feedback: MatchedFeedback, route: Route) -> bool:
        """False if its name is one too many. Those in the policy always have room."""
        settings = route.rollout.feedback.get(feedback.name)
        is_known = settings or feedback.name in self.feedback_names
        if not is_known and len(self.feedback_names) >= MAX_FEEDBACK_NAMES:
            return False
        self.feedback_names[feedback.name] = feedback.at
        if feedback.was_rescue:
            return True
        self.history(feedback.served_by).count(feedback_signal(feedback.name), feedback.value)
        for fingerprint, guarding in self.guardings.items():
            since = min(guarding.since, guarding.first_at)
            is_own = feedback.served_by == fingerprint and feedback.at >= since
            if settings and (is_own or feedback.served_by == guarding.against):
                guarding.observe_feedback(
                    feedback, feedback.value == settings.bad, self.history(guarding.against)
                )
        return True

    def _note_alias(self, result: VariantResult, at: float, standing: Standing) -> None:
        target = self.aliases.setdefault(result.fingerprint, AliasTarget(result.alias_target))
        primary = standing.lineup.primary
        if target.observe(result.alias_target, at) and primary.fingerprint == result.fingerprint:
            # What was usual is the old model's, which the new one is about to be held to.
            pinned = primary.pinned_to(target.before).fingerprint
            self.histories[pinned] = deepcopy(self.history(result.fingerprint))

    def _guard(self, observation: Observation, history: History) -> None:
        assigned = observation.own.fingerprint
        for fingerprint, guarding in self.guardings.items():
            if assigned == guarding.against:
                guarding.observe_incumbent(observation, history)
            elif assigned == fingerprint and guarding.covers(observation.at):
                incumbent = self.history(guarding.against)
                guarding.observe(observation, incumbent, history.is_repeat(observation))

    def _guarding(self, guard: Guard) -> Guarding:
        known = self.guardings.get(guard.variant.fingerprint)
        if known and (known.against, known.since) == (guard.against.fingerprint, guard.since):
            return known
        history = self.history(guard.variant.fingerprint)
        if history.spike.firing and history.last_at < guard.since - _MOST_SETTLE_S:
            # It has passed a trial since that spike.
            history.spike = SpikeDetector()
        return Guarding(guard.against.fingerprint, guard.since, counted_from=guard.since)


def _reported_after_s(latencies_ms: list[float], percent: int) -> float:
    return min((percentile(latencies_ms, percent) or 0) / 1000 + _REPORT_LAG_S, _MOST_SETTLE_S)


class _Versioned(Struct):
    version: int = _VERSION


_decode = msgspec.msgpack.Decoder(RouteState).decode
_decode_version = msgspec.msgpack.Decoder(_Versioned).decode
_STATE = sa.select(watch_states.c.state).where(watch_states.c.route == sa.bindparam("route"))


def read_state(db: sa.Connection, route: str) -> RouteState:
    stored = db.scalar(_STATE, {"route": route})
    return _opened(stored, route) if stored else RouteState()


def inherit_state(db: sa.Connection, own: RouteState, earlier_names: Iterable[str]) -> RouteState:
    """A renamed route keeps what was usual, and its guards' counts."""
    latest = max([own, *(read_state(db, it) for it in earlier_names)], key=lambda it: it.last_at)
    return replace(latest, requests_kept=own.requests_kept)


def lock_state(db: sa.Connection, route: str) -> RouteState:
    """Other evaluators wait here until this transaction ends."""
    while not (stored := db.scalar(_STATE.with_for_update(), {"route": route})):
        first = {"route": route, "state": msgspec.msgpack.encode(RouteState())}
        db.execute(upsert(db, watch_states).on_conflict_do_nothing(), first)
    return _opened(stored, route)


def _opened(stored: bytes, route: str) -> RouteState:
    if (version := _decode_version(stored).version) > _VERSION:
        raise ConfigError(
            f"The watch of route {route} was written by a newer Understudy (version {version}; "
            f"this release knows up to {_VERSION}). It was left untouched. Upgrade Understudy."
        )
    return _decode(stored)


def save_state(db: sa.Connection, route: str, state: RouteState) -> None:
    encoded, column = msgspec.msgpack.encode(state), watch_states.c
    changed = watch_states.update().where(column.route == route, column.state != encoded)
    db.execute(changed.values(state=encoded))
