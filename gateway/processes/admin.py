"""The ASGI app on the admin port."""

from litestar import Litestar, Response, Router, get
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from understudy.gateway.telemetry.gauges import StoreGauges


def admin_app(gauges: StoreGauges, *console: Router) -> Litestar:
    """`/metrics` is open to all. The console, where there is one, guards its own paths."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(gauges)

    @get("/metrics", sync_to_thread=True)
    def scrape() -> Response[bytes]:
        return Response(
            generate_latest(registry), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    return Litestar([scrape, *console], openapi_config=None, logging_config=None)
