"""The admin port. `/metrics` is open to all, and the console guards its own paths."""

from collections.abc import Iterator
from dataclasses import dataclass

from anyio import CapacityLimiter, to_thread
from litestar import Litestar, Response, Router, get
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector

from understudy.gateway.processes.links import Links
from understudy.gateway.telemetry.gauges import StoreGauges
from understudy.gateway.telemetry.series import SeriesKey, as_prometheus


@dataclass
class _Scrape(Collector):
    totals: dict[SeriesKey, list[float]]
    gauges: StoreGauges

    def collect(self) -> Iterator[Metric]:
        yield from as_prometheus(self.totals)
        yield from self.gauges.collect()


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
