"""The real serving app under the real watch, with a store between them, on a clock that jumps."""

import asyncio
import itertools
from types import SimpleNamespace
from unittest.mock import patch

from tests.support.traffic import NOON
from tests.support.virtual import KEY, VirtualGateway
from tests.support.watching import Scene
from understudy.evaluation.live.alerts import read_alerts
from understudy.evaluation.live.gateways import note_caught_up
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.records import RequestRecord


class WatchedGateway(VirtualGateway):
    def __init__(self, store, models, *, tick_s=2, seed=0, **route):
        self.scene, self.tick_s = Scene(store, name="r", **route), tick_s
        self.scene.providers = {"Alpha": ("alpha",), "Beta": ("beta",)}
        self.sent, self._unwritten, self._numbers, self._asking = [], [], itertools.count(), []
        # Each that has been live, as last worded.
        self.alerts = {}
        with patch.dict("os.environ", UNDERSTUDY_CLIENT_KEYS=KEY):
            super().__init__(models, seed=seed, primary=self.scene.route.primary, **route)
        self.serving.find_route("r", "").random.seed(seed)

    def add(self, record):
        if isinstance(record, RequestRecord):
            self._unwritten.append(record)
        else:
            super().add(record)

    def set_model(self, name, spec):
        self.simulator.set_model(name, {"pad_ms": 100_000, **spec})

    def send(self, seconds, per_s, until=lambda: False, fields=lambda _number: {}):
        """Requests that are still open at the end stay open. Returns the seconds that it took."""
        loop = self._runner.get_loop()
        clock = SimpleNamespace(time=lambda: NOON + loop.time())

        async def arrive():
            while per_s:
                number = next(self._numbers)
                asked = {"messages": [{"role": "user", "content": f"Search {number}"}]}
                self._asking.append(asyncio.create_task(self.asking(**asked | fields(number))))
                await asyncio.sleep(1 / per_s)

        async def watch():
            began, arriving = loop.time(), asyncio.create_task(arrive())
            while loop.time() < began + seconds and not until():
                await asyncio.sleep(self.tick_s)
                self._tick(clock.time())
            arriving.cancel()
            return loop.time() - began

        with (
            patch("understudy.gateway.proxy.arrival.time", clock),
            patch("understudy.gateway.proxy.state.time", clock),
        ):
            return self.run(watch())

    def close(self):
        """Cancels the requests that still hang."""
        self._runner.close()

    def _tick(self, now):
        scene, still_open = self.scene, self.serving.review_open_requests()
        records, self._unwritten, scene.now = self._unwritten, [], now
        self.sent += records
        record_requests(scene.store, records, "gateway")
        note_caught_up(scene.store, "gateway", now, still_open=still_open)
        scene.tick()
        with scene.store.read() as db:
            self.alerts |= {it.kind.value: it for it in read_alerts(db, ["r"])}
        self._snapshot.lineups["r"] = scene.standing.lineup
        self._learn()
