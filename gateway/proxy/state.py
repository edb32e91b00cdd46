"""All that a worker needs to serve. It is handed over whole, so serving never reads the store."""

import time
from collections import defaultdict
from itertools import islice
from random import Random
from typing import Protocol

from understudy.evaluation.records import (
    REPORT_LAG_S,
    Feedback,
    OpenSince,
    RequestRecord,
    SiteRecord,
)
from understudy.evaluation.samples.sampler import Sampler
from understudy.evaluation.samples.sites import SiteRecordPicker, sentence_hashes, site_record_of
from understudy.gateway.proxy.admission import ClientKeys, Load
from understudy.gateway.proxy.caller import Rejection, RejectReason
from understudy.gateway.proxy.keep_alive import SeenTimeouts
from understudy.gateway.proxy.losers import Losers
from understudy.gateway.proxy.open_requests import OpenRequests
from understudy.gateway.proxy.race import Race
from understudy.gateway.proxy.upstream import Upstreams
from understudy.gateway.settings import client_keys, operator_key
from understudy.gateway.snapshot import Snapshot
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.gateway.telemetry.flags import Flags
from understudy.policies.config.documents import suggestion
from understudy.policies.config.matches import ROUTE_PREFIX
from understudy.policies.config.policy import OTHER
from understudy.policies.config.route import MODEL_ID
from understudy.policies.hedge import Timing
from understudy.policies.jsonio import JsonObject
from understudy.policies.live_route import LiveRoute
from understudy.policies.matching import RouteTable
from understudy.policies.routing import OPENROUTER, CacheKeys, Variant
from understudy.policies.wire import CHAT
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.rendering import named_models

_MOST_OVERDUE = 100
_CALLERS_FALLBACKS = 8
_CALLERS_MODELS_TOLD_APART = 32


class _OtherModel(Variant, frozen=True):
    """Callers can name any number of models. Labels, breakers and tallies must stay few."""

    fingerprint = OTHER


class Reports(Protocol):
    def add(self, report: RequestRecord | Feedback | Timing | SiteRecord) -> None:
        """Never waits."""


class WorkerState:
    def __init__(self, snapshot: Snapshot, upstreams: Upstreams, reports: Reports) -> None:
        self.upstreams = upstreams
        self.reports = reports
        self.load = Load()
        self.losers = Losers()
        self.timeouts = SeenTimeouts()
        # By route: the open races that began since it last answered anybody, oldest first.
        self.unanswered: defaultdict[str, dict[Race, None]] = defaultdict(dict)
        self.open_requests: defaultdict[str, OpenRequests] = defaultdict(OpenRequests)
        self.flags = Flags()
        self.cache_keys = CacheKeys()
        # The same test, on the first messages of conversations.
        self.openings = CacheKeys()
        self._random = Random()
        self.sampler = Sampler(self._random)
        self._picker = SiteRecordPicker(Random())
        self._routes: dict[str, LiveRoute] = {}
        self._shown_breakers: set[tuple[str, str]] = set()
        self._callers_models: dict[str, Variant] = {}
        self.apply(snapshot)

    def apply(self, snapshot: Snapshot) -> None:
        policy = self.policy = snapshot.policy
        self.is_ready = snapshot.lineups is not None
        self.keys = ClientKeys(filter(None, [*client_keys(), operator_key(policy)]))
        self.operator_keys = ClientKeys(filter(None, [operator_key(policy)]))
        self.openrouter = policy.upstreams_in_use().get(OPENROUTER)
        self.upstreams.configure(policy)
        self.flags.configure(policy)
        self._table = RouteTable(policy, sentence_hashes)
        earlier, self._routes = self._routes, {}
        for name, lineup in (snapshot.lineups or {}).items():
            settings = policy.routes[name]
            route = earlier.get(name) or LiveRoute(
                name, settings, lineup, self._random, self.reports.add
            )
            route.update(settings, lineup, snapshot.hedge_times.get(name, {}))
            self._routes[name] = route
            metrics.start_series(name, lineup)

    def site_record(
        self, route: str, model: str, wire: WireFormat, body: JsonObject
    ) -> SiteRecord | None:
        """For a few of a route's requests, or of those that pass through."""
        if stands_for := self._picker.draw(route, now := time.time()):
            with contained("site_records"):
                # Anything else that a caller writes there could be any text.
                is_id = MODEL_ID.fullmatch(model) if route == OTHER else model in self._table.models
                return site_record_of(wire, body, now, route, model if is_id else "", stands_for)
        return None

    def review_open_requests(self) -> dict[str, OpenSince]:
        """Reports the overdue. Returns, by route, how far back the rest go."""
        for requests in self.open_requests.values():
            requests.report_overdue()
        found = {name: requests.since() for name, requests in self.open_requests.items()}
        # The watch waits this long in any case.
        before = time.time() - REPORT_LAG_S / 2
        return {name: since for name, since in found.items() if since.some < before}

    def set_gauges(self) -> None:
        """Called now and then, since time alone changes them."""
        for name, races in self.unanswered.items():
            overdue = sum(race.is_overdue for race in islice(races, _MOST_OVERDUE))
            metrics.overdue.of(name).set(overdue)
        open_now = {
            (route.name, variant.name): route.is_passed_over(variant)
            for route in self._routes.values()
            for variant in route.lineup.variants()
        }
        for labels in open_now.keys() | self._shown_breakers:
            metrics.breaker_open.of(*labels).set(open_now.get(labels, False))
        self._shown_breakers = set(open_now)

    def callers_fallbacks(self, body: JsonObject, chain: list[Variant]) -> list[Variant]:
        """The request's own list, as attempts of ours. Were OpenRouter left to try them, their
        answers would be booked to the variant that failed."""
        if not (self.openrouter and (listed := named_models(body)[1:])):
            return []
        # The route stands in for the model that was asked for first.
        covered = {named_models(body)[0], *(v.model for v in chain if v.upstream == OPENROUTER)}
        return [
            self._callers_model(model)
            for model in dict.fromkeys(listed[:_CALLERS_FALLBACKS])
            if MODEL_ID.fullmatch(model)
            and not (model in covered or model.startswith(ROUTE_PREFIX))
        ]

    def _callers_model(self, model: str) -> Variant:
        known = self._callers_models
        if model not in known and len(known) < _CALLERS_MODELS_TOLD_APART:
            known[model] = Variant(model, model)
        return known.get(model) or _OtherModel(OTHER, model)

    def find_route(
        self, named: str | None, model: str, wire: WireFormat = CHAT, body: JsonObject | None = None
    ) -> LiveRoute | None:
        """None for a request that passes through."""
        if named is not None and named not in self.policy.routes:
            hint = suggestion(named[:200], self.policy.routes)
            raise Rejection(RejectReason.BAD_REQUEST, f"x-understudy-route names no route. {hint}")
        if (name := named or self._table.find(model, wire, body or {})) is None:
            if self.openrouter and not model.startswith(ROUTE_PREFIX):
                return None
            hint = suggestion(model[:200], self._table.bare)
            raise Rejection(RejectReason.NOT_FOUND, f"No route takes that model. {hint}")
        if name not in self._routes:
            message = "The gateway has not yet read from its store who may serve this route."
            raise Rejection(RejectReason.NOT_READY, message)
        return self._routes[name]
