"""Works out what share of each route's samples the workers should pass on."""

import time
from collections import defaultdict
from collections.abc import Callable

from understudy.evaluation.samples.ration import SampleRation
from understudy.evaluation.samples.sizes import read_sizes
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.appetite import read_hungers
from understudy.gateway.processes.channel import SampleShares
from understudy.gateway.telemetry.boundary import contained
from understudy.policies.config.policy import Policy


class Throttle:
    def __init__(self, store: Store, current_policy: Callable[[], Policy]) -> None:
        self.rations: defaultdict[str, SampleRation] = defaultdict(SampleRation)
        self._store = store
        self._current_policy = current_policy
        self._wanted: dict[str, int] = {}
        self._updated_at = time.monotonic()

    def read(self) -> None:
        """Blocks. While the store is away no trial wants anything, and the rations alone decide."""
        routes, wanted = self._current_policy().routes, {}
        try:
            with self._store.read() as db:
                sizes = read_sizes(db)
            for name, ration in list(self.rations.items()):
                route = routes.get(name)
                if route and ration.is_short and sizes[name] < route.sample.max_bytes:
                    hungers = read_hungers(self._store, name, route)
                    wanted[name] = max((each.wants for each in hungers), default=0)
        finally:
            self._wanted = wanted

    def shares(self) -> SampleShares:
        earlier, self._updated_at = self._updated_at, time.monotonic()
        shares = SampleShares()
        for name, route in self._current_policy().routes.items():
            if name in self.rations:
                with contained("throttle", route=name):
                    limit, wanted = route.sample.max_bytes, self._wanted.get(name, 0)
                    share = self.rations[name].share(limit, self._updated_at - earlier, wanted)
                    if share < 1:
                        shares[name] = share
        return shares
