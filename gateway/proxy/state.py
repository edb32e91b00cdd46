"""All that a worker needs to serve. It is handed over whole, so serving never reads the store."""

from random import Random
from typing import Protocol

from understudy.evaluation.records import Feedback, RequestRecord
from understudy.gateway.proxy.admission import ClientKeys, Load
from understudy.gateway.proxy.caller import Rejection, RejectReason
from understudy.gateway.proxy.upstream import Upstreams
from understudy.gateway.settings import client_keys, upstream_key
from understudy.gateway.snapshot import Snapshot
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.flags import Flags
from understudy.policies.config.documents import suggestion
from understudy.policies.race import LiveRoute
from understudy.policies.routing import OPENROUTER


class Reports(Protocol):
    def add(self, report: RequestRecord | Feedback) -> None:
        """Never waits."""


class WorkerState:
    def __init__(self, snapshot: Snapshot, upstreams: Upstreams, reports: Reports) -> None:
        self.upstreams = upstreams
        self.reports = reports
        self.load = Load()
        self.flags = Flags()
        self._random = Random()
        self._routes: dict[str, LiveRoute] = {}
        self._shown_breakers: set[tuple[str, str]] = set()
        self.apply(snapshot)

    def apply(self, snapshot: Snapshot) -> None:
        policy = self.policy = snapshot.policy
        self.is_ready = snapshot.lineups is not None
        self.keys = ClientKeys(filter(None, [*client_keys(), upstream_key(policy, OPENROUTER)]))
        self.upstreams.configure(policy)
        self.flags.configure(policy)
        self._route_of_model = {
            model: name for name, route in policy.routes.items() for model in (name, *route.match)
        }
        earlier, self._routes = self._routes, {}
        for name, lineup in (snapshot.lineups or {}).items():
            settings = policy.routes[name]
            route = earlier.get(name) or LiveRoute(name, settings, lineup, self._random)
            route.update(settings, lineup, snapshot.hedge_times.get(name, {}))
            self._routes[name] = route
            metrics.start_series(name, lineup)

    def show_breakers(self) -> None:
        """Called now and then, since a gauge in a shared file cannot be computed at a scrape."""
        open_now = {
            (route.name, variant.name): route.breaker(variant).is_open
            for route in self._routes.values()
            for variant in route.lineup.variants()
        }
        for labels in open_now.keys() | self._shown_breakers:
            metrics.breaker_open.of(*labels).set(open_now.get(labels, False))
        self._shown_breakers = set(open_now)

    def find_route(self, named: str | None, model: str) -> LiveRoute | None:
        """None for a request that passes through."""
        if named is not None and named not in self.policy.routes:
            hint = suggestion(named[:200], self.policy.routes)
            raise Rejection(RejectReason.BAD_REQUEST, f"x-understudy-route names no route. {hint}")
        if (name := named or self._route_of_model.get(model)) is None:
            return None
        if name not in self._routes:
            message = "The gateway has not yet read from its store who may serve this route."
            raise Rejection(RejectReason.NOT_READY, message)
        return self._routes[name]
