"""The admin port. `/metrics` is open to all, and the console guards its own paths."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

from anyio import CapacityLimiter, sleep, to_thread
from litestar import Litestar, Response, Router, get
from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector

from understudy.evaluation.status.health import RECENT_S
from understudy.gateway.console.context import GatewayState
from understudy.gateway.processes.links import Links
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.gauges import StoreGauges
from understudy.gateway.telemetry.series import SeriesKey, Totals, as_prometheus
from understudy.policies.config.policy import OTHER

_NOTE_EVERY_S = 10


@dataclass
class _Scrape(Collector):
    totals: dict[SeriesKey, list[float]]
    gauges: StoreGauges

    def collect(self) -> Iterator[Metric]:
        yield from as_prometheus(self.totals)
        yield from self.gauges.collect()


class RecentTraffic:
    """How many requests this gateway has lately taken and turned away. Its metrics only add up."""

    def __init__(self, totals: Totals) -> None:
        self._totals = totals
        self._earlier = deque([self._read()], maxlen=RECENT_S // _NOTE_EVERY_S)

    async def keep_notes(self) -> None:
        while True:
            await sleep(_NOTE_EVERY_S)
            self._earlier.append(self._read())

    def added_to(self, state: GatewayState) -> GatewayState:
        (taken, refused), (taken_before, refused_before) = self._read(), self._earlier[0]
        return replace(
            state,
            taken=(taken - taken_before).total(),
            turned_away=dict(refused - refused_before),
            passed_through=taken[OTHER],
            overdue=dict(self._totals.count(metrics.overdue)),
        )

    def _read(self) -> tuple[Counter[str], Counter[str]]:
        return self._totals.count(metrics.requests), self._totals.count(metrics.rejected)


def admin_app(links: Links, gauges: StoreGauges, *console: Router) -> Litestar:
    # Its own, since a store that hangs can hold every other thread.
    thread = CapacityLimiter(1)

    @get("/metrics")
    async def scrape() -> Response[bytes]:
        await links.gather_metrics()
        scraped = _Scrape(links.totals.read(), gauges)
        text = await to_thread.run_sync(generate_latest, scraped, limiter=thread)
        return Response(text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})

    return Litestar([scrape, *console], openapi_config=None, logging_config=None)
