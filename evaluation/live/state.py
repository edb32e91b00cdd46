"""All that the watch knows of one route, and how traffic changes it."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import msgspec
import sqlalchemy as sa
from msgspec import Struct, field
from msgspec.structs import replace

from understudy.evaluation.live.aliases import AliasTarget
from understudy.evaluation.live.causes import RequestSummary
from understudy.evaluation.live.guard import Guarding
from understudy.evaluation.live.history import (
    EMPTY,
    FAILURE,
    FallbackLoad,
    History,
    feedback_signal,
)
from understudy.evaluation.live.observations import Observation, VariantResult
from understudy.evaluation.live.providers import RecentRequests
from understudy.evaluation.live.requests import MatchedFeedback
from understudy.evaluation.records import REPORT_LAG_S, OpenSince
from understudy.evaluation.statistics.repeats import Majority, RepeatKeys
from understudy.evaluation.statistics.spike import SpikeDetector
from understudy.evaluation.statistics.summaries import percentile
from understudy.evaluation.store.database import upsert
from understudy.evaluation.store.tables import watch_states
from understudy.policies.answers import Outcome
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import Guard
from understudy.policies.routing import Variant

_VERSION = 1
MAX_FEEDBACK_NAMES = 20
# Variants and feedback names that have not been seen for this long are forgotten.
_IDLE_S = 30 * 86_400
_LATENCIES = 200
_MOST_SETTLE_S, _MOST_GUARDED_SETTLE_S = 60, 600
# With this as the normal, a lasting rate over about 5% alerts.
_NORMAL_FAILURE_RATE = 0.03
_BY_FALLBACK, _HUNG = "by fallback", "hung"
# This many errors in a row, with nobody answered, are no user's own.
_OUTAGE = 3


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
    usual_request: Majority = field(default_factory=Majority)
    usual_user: Majority = field(default_factory=Majority)
    # By fingerprint.
    recent: dict[str, RecentRequests] = field(default_factory=dict)
    # Its "empty" is a caller that got an error, or gave up.
    failing: SpikeDetector = field(default_factory=SpikeDetector)
    errors_in_a_row: int = 0
    # Of those that arrived after the one that was last answered.
    overdue_in_a_row: int = 0
    answered_at: float = 0
    # What the notices of each live alert have claimed.
    told: dict[str, list[str]] = field(default_factory=dict)

    def reported_by(self, now: float, still_open: OpenSince) -> tuple[float, float]:
        """The times of arrival up to which nearly all requests are reported, and half of the good
        answers. Past latencies do not tell that of a new model, nor in a slow spell."""
        # An alert that comes a little early does less harm than a wrong rollback.
        earliest = now - (_MOST_GUARDED_SETTLE_S if self.guardings else _MOST_SETTLE_S)

        def by(latencies_ms: list[float], percent: int, open_since: float) -> float:
            usual_s = min((percentile(latencies_ms, percent) or 0) / 1000, _MOST_SETTLE_S)
            return max(min(now - usual_s - REPORT_LAG_S, open_since), earliest)

        return by(self.latencies_ms, 95, still_open.some), by(self.answered_ms, 50, still_open.most)

    @property
    def is_failing(self) -> bool:
        """A few callers who are all kept waiting may send nothing more to prove it with."""
        return self.failing.firing or self.overdue_in_a_row >= _OUTAGE

    def history(self, fingerprint: str) -> History:
        return self.histories.get(fingerprint) or self.histories.setdefault(fingerprint, History())

    def follow(self, standing: Standing, route: Route, now: float) -> None:
        """Starts and drops guards as the ledger has them."""
        self.guardings = {
            guard.variant.fingerprint: self._guarding(guard) for guard in standing.guards
        }
        for guard in standing.guards:
            guarding = self.guardings[guard.variant.fingerprint]
            recent = self.recent.get(guard.variant.fingerprint)
            if recent and _avoided(standing, guard.variant) - recent.avoided_since.keys():
                guarding.acquit(now)
            guarding.follow(guard, route, self.history(guarding.against))
        if rollout := standing.rollout:
            guarding = self.guardings[rollout.variant.fingerprint]
            if guarding.counted_from != rollout.step_began_at:
                guarding.counted_from, guarding.requests = rollout.step_began_at, 0
                guarding.is_past_step = False
        lineup = standing.lineup
        if self.fallback_load.primary != standing.incumbent.fingerprint:
            self.fallback_load = FallbackLoad(standing.incumbent.fingerprint)
        in_use = {arm.variant.fingerprint for arm in lineup.shares()}
        in_use |= {variant.fingerprint for variant in lineup.fallbacks}
        self.histories = {
            fingerprint: history
            for fingerprint, history in self.histories.items()
            if fingerprint in in_use or history.last_at > now - _IDLE_S
        }
        self.aliases = {key: it for key, it in self.aliases.items() if key in self.histories}
        serving = {arm.variant.fingerprint: arm.variant for arm in lineup.shares()}
        self.recent = {key: it for key, it in self.recent.items() if key in serving}
        for key, recent in self.recent.items():
            recent.follow(_avoided(standing, serving[key]), now)
        for name in [name for name, at in self.feedback_names.items() if at < now - _IDLE_S]:
            del self.feedback_names[name]
            for history in self.histories.values():
                history.rates.pop(feedback_signal(name), None)
                history.repeats.pop(feedback_signal(name), None)

    def absorb(self, observations: Sequence[Observation], standing: Standing, route: Route) -> None:
        percent = route.alerts.normal_empty_percent
        normal_empty_rate = None if percent is None else percent / 100
        fallbacks = {variant.fingerprint for variant in standing.lineup.fallbacks}
        if standing.rollout:
            # The two rescue each other as part of the watch, and the guard judges how often.
            fallbacks -= {
                standing.rollout.against.fingerprint,
                standing.rollout.variant.fingerprint,
            }
        for observation in observations:
            assigned = observation.own.fingerprint
            keys = self._repeat_keys(observation.body, observation.person or observation.session)
            if observation.is_open:
                # It may yet be answered, so it is no evidence against a variant.
                self._remember(observation, {}, keys)
                continue
            self.requests_kept += 1
            for rescue in observation.rescuers:
                self.history(rescue.fingerprint).note_attempt(rescue, observation.at)
            for result in (observation.own, *observation.rescuers):
                if result.alias_target:
                    self._note_alias(result, observation.at, standing)
            history, at = self.history(assigned), observation.at
            faults = _new_faults(observation, history, keys)
            self._guard(observation, faults, keys)
            history.note_request(observation, faults, keys, normal_empty_rate)
            self._remember(observation, faults, keys)
            if served_by := observation.served_by:
                by_fallback = served_by != assigned and served_by in fallbacks
                if not history.is_repeat(_BY_FALLBACK, by_fallback, keys):
                    self.fallback_load.observe(by_fallback, at)
                self.latencies_ms.append(observation.latency_ms)
            if observation.own.empty is False and not observation.own.failed:
                self.answered_ms.append(observation.latency_ms)
                # Neither a busy user with faults of its own, nor what only the incumbent can
                # answer, may become usual by being repeated.
                if not (
                    history.would_repeat(keys) or self._has_counted_against_a_new_variant(keys)
                ):
                    self.usual_request.observe(observation.body)
                    self.usual_user.observe(observation.person or observation.session)
        del self.latencies_ms[:-_LATENCIES], self.answered_ms[:-_LATENCIES]

    def look_ahead(self, young: Sequence[Observation], standing: Standing, route: Route) -> None:
        """Lets a gross fault show on requests whose turn has not come, once half are reported.

        They are counted on a copy, and here only when their turn comes.
        """
        if not any(each.own.fingerprint in self.guardings for each in young):
            return
        guarded = {key: it for key, it in self.recent.items() if key in self.guardings}
        ahead = _decode(msgspec.msgpack.encode(replace(self, recent=guarded)))
        for guarding in ahead.guardings.values():
            guarding.allow_for_open_requests()
        ahead.absorb(young, standing, route)
        for fingerprint, guarding in self.guardings.items():
            found, recent = ahead.guardings[fingerprint], ahead.recent.get(fingerprint)
            if found.blamed and recent and recent.likely_culprits(found.blamed.check):
                # The proof against that provider lies in the same requests.
                found.blamed = None
            guarding.take_from(found, young)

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
        history, signal = self.history(feedback.served_by), feedback_signal(feedback.name)
        is_complaint = settings is not None and feedback.value == settings.bad
        keys = self._repeat_keys(None, feedback.person)
        if feedback.was_rescue or history.is_repeat(signal, is_complaint, keys):
            return True
        history.count(signal, feedback.value)
        for fingerprint, guarding in self.guardings.items():
            since = min(guarding.since, guarding.first_at)
            is_own = feedback.served_by == fingerprint and feedback.at >= since
            if is_own or feedback.served_by == guarding.against:
                guarding.observe(
                    signal, is_complaint, feedback.at, is_complaint, is_incumbent=not is_own
                )
        return True

    def forget_user(self, user: str) -> None:
        for history in self.histories.values():
            history.forget_user(user)
        for guarding in self.guardings.values():
            for repeats in guarding.slow_repeats:
                repeats.forget_user(user)
        self.failing.repeats.forget_user(user)
        if self.usual_user.key == user:
            self.usual_user = Majority(seen=self.usual_user.seen)

    def _has_counted_against_a_new_variant(self, keys: RepeatKeys) -> bool:
        return any(
            self.history(key).has_counted(keys) or guarding.slow_repeats[0].remembers(keys)
            for key, guarding in self.guardings.items()
        )

    def _repeat_keys(self, request: str | None, user: str | None) -> RepeatKeys:
        # A route's only user is the route.
        user = None if self.usual_user.is_alone(user) else self.usual_user.without(user)
        return RepeatKeys(self.usual_request.without(request), user)

    def _note_alias(self, result: VariantResult, at: float, standing: Standing) -> None:
        target = self.aliases.setdefault(result.fingerprint, AliasTarget(result.alias_target))
        primary = standing.incumbent
        if target.observe(result.alias_target, at) and primary.fingerprint == result.fingerprint:
            # What was usual is the old model's, which the new one is about to be held to.
            pinned = primary.pinned_to(target.before).fingerprint
            self.histories[pinned] = deepcopy(self.history(result.fingerprint))

    def _guard(self, observation: Observation, faults: dict[str, bool], keys: RepeatKeys) -> None:
        assigned = observation.own.fingerprint
        for fingerprint, guarding in self.guardings.items():
            is_own = assigned == fingerprint and guarding.covers(observation.at)
            if is_own or assigned == guarding.against:
                guarding.judge(observation, faults, keys, self.history(guarding.against))

    def _note_caller(self, observation: Observation, keys: RepeatKeys) -> str | None:
        """Counts what the caller got. Returns its `failure`, or None if that is no news."""
        failure, at = observation.failure, observation.at
        if failure is None or (failure and observation.was_overdue):
            return None
        is_error = failure and observation.outcome is not Outcome.INVALID
        self.errors_in_a_row = self.errors_in_a_row + 1 if is_error else 0
        if observation.own.locked_out:
            # A key or a balance that is refused is refused for everyone.
            keys = RepeatKeys()
        elif self.errors_in_a_row > _OUTAGE:
            keys = RepeatKeys(keys.request)
        is_repeat = failure and self.failing.repeats.includes(keys)
        if not failure:
            self.overdue_in_a_row, self.answered_at = 0, at
        elif observation.is_open and at > self.answered_at and not is_repeat:
            self.overdue_in_a_row += 1
        self.failing.observe(bool(failure), at, _NORMAL_FAILURE_RATE, keys)
        return None if is_repeat else failure

    def _remember(
        self, observation: Observation, faults: dict[str, bool], keys: RepeatKeys
    ) -> None:
        own, history = observation.own, self.history(observation.own.fingerprint)
        failed, lost = faults.get(FAILURE), own.lost_after_ms is not None
        hung = lost or own.timed_out_after_ms is not None
        is_follow_up = keys.user is not None and keys.user in self.failing.repeats.latest_users
        if observation.was_overdue:
            failed, hung = None, False
        elif (hung or own.empty is not None) and history.is_repeat(_HUNG, hung, keys):
            hung = False
        elif hung:
            failed = True
        seen = RequestSummary(
            observation.at,
            observation.kind,
            observation.streamed,
            own.provider,
            own.answering_model,
            own.is_pinned,
            own.generation_id,
            own.finish_reason,
            faults.get(EMPTY),
            failed,
            self._note_caller(observation, keys),
            observation.is_answered,
            hung,
            is_follow_up,
        )
        key = own.fingerprint
        recent = self.recent.get(key) or self.recent.setdefault(key, RecentRequests())
        recent.add(seen, history.spike.caution)

    def _guarding(self, guard: Guard) -> Guarding:
        known = self.guardings.get(guard.variant.fingerprint)
        if known and (known.against, known.since) == (guard.against.fingerprint, guard.since):
            return known
        history = self.history(guard.variant.fingerprint)
        if history.spike.firing and history.last_at < guard.since - _MOST_SETTLE_S:
            # It has passed a trial since that spike.
            history.spike = SpikeDetector()
        return Guarding(guard.against.fingerprint, guard.since, counted_from=guard.since)


def _avoided(standing: Standing, variant: Variant) -> set[str]:
    return {it.provider for it in standing.lineup.avoided if it.model == variant.model}


def _new_faults(observation: Observation, history: History, keys: RepeatKeys) -> dict[str, bool]:
    """Whether the assigned variant was empty, and whether it failed, where that is news of it."""
    own = observation.own
    # An open breaker only repeats the failures that opened it, and a refused key is no model's.
    if own.skipped or (own.locked_out and not observation.served_by):
        return {}
    return {
        signal: bad
        for signal, bad in ((EMPTY, own.empty), (FAILURE, own.failed))
        if bad is not None and not history.is_repeat(signal, bad, keys)
    }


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
