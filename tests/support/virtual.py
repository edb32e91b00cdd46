"""The real serving app against the real simulator, joined in memory, on a clock that jumps."""

import asyncio
import json
import selectors
from dataclasses import dataclass, field

import httpx

from understudy.evaluation.records import SiteRecord
from understudy.gateway.processes.recorder import HedgeLearner
from understudy.gateway.proxy.app import serving_app
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.proxy.upstream import Upstreams
from understudy.gateway.simulator import Scenario, Simulator
from understudy.gateway.snapshot import Snapshot
from understudy.policies.config.policy import Policy
from understudy.policies.hedge import SilenceLimits, Timing
from understudy.policies.routing import Arm, Lineup

KEY = "virtual-key"
# From a worker to the main process and back, at worst.
_LEARNING_LAG_S = 0.35


class _Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything is waiting, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def now_ms():
    return round(asyncio.get_running_loop().time() * 1000)


class Link(httpx.AsyncByteStream):
    """One HTTP exchange with an ASGI app, which either side can break off."""

    def __init__(self, app, path, headers, body):
        self.opened_ms, self.closed_ms, self.body = now_ms(), None, json.loads(body)
        self._request = [{"type": "http.request", "body": body, "more_body": False}]
        self._messages = asyncio.Queue()
        self._closed = asyncio.Event()
        scope = {"type": "http", "method": "POST", "path": path, "raw_path": path.encode()}
        scope |= {"query_string": b"", "headers": headers, "state": {"transport": self}}
        self.task = asyncio.create_task(app(scope, self._receive, self._send))

    async def next_message(self):
        if (message := await self._messages.get()) is None:
            raise httpx.ReadError("closed")
        return message

    async def __aiter__(self):
        more = True
        while more:
            message = await self.next_message()
            more = message.get("more_body", False)
            yield message["body"]

    def is_closing(self):
        return self._closed.is_set()

    def close(self):
        if not self.is_closing():
            self.closed_ms = now_ms()
            self._closed.set()
            self._messages.put_nowait(None)

    async def aclose(self):
        self.close()

    async def _receive(self):
        if self._request:
            return self._request.pop()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        self._messages.put_nowait(message)


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, simulator):
        self.simulator, self.links = simulator, []

    async def handle_async_request(self, request):
        link = Link(self.simulator, request.url.path, request.headers.raw, request.read())
        self.links.append(link)
        try:
            start = await link.next_message()
        except BaseException:
            link.close()
            raise
        return httpx.Response(start["status"], headers=start["headers"], stream=link)


@dataclass
class Got:
    status: int = 0
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    first_byte_ms: int | None = None
    took_ms: int = 0
    is_complete: bool = False
    record: object = None

    @property
    def served_by(self):
        return self.headers.get("x-understudy-served-by")

    @property
    def attempts(self):
        return [f"{each.variant} {each.role} {each.outcome}" for each in self.record.attempts]


class VirtualGateway:
    """Serves one route, `r`, whose split is taken as admitted."""

    def __init__(self, models, *, upstreams=None, seed=0, **settings):
        local = {"base_url": "http://127.0.0.1/api/v1", "api_key_env": None}
        upstreams = {
            name: local | extra for name, extra in {"openrouter": {}, **(upstreams or {})}.items()
        }
        learned_ms = settings.pop("learned_ms", {})
        is_watched = settings.pop("primary_is_watched", False)
        sections = {"upstreams": upstreams, "limits": settings.pop("limits", {})}
        policy = Policy.model_validate({**sections, "routes": {"r": settings}})
        route = policy.routes["r"]
        arms = tuple(Arm(route.variant(name), percent) for name, percent in route.split.items())
        fallbacks = tuple(map(route.variant, route.fallback))
        lineup = Lineup(route.variant(route.primary), arms, fallbacks, is_watched)
        padded_rarely = {name: {"pad_ms": 1000, **spec} for name, spec in models.items()}
        self.simulator = Simulator(Scenario.model_validate({"models": padded_rarely, "seed": seed}))
        self._transport = _Transport(self.simulator)
        self._records = {}
        self._runner = asyncio.Runner(loop_factory=VirtualLoop)
        times = {
            (route.variant(name).fingerprint, streamed, ""): SilenceLimits(
                *(ms if isinstance(ms, tuple) else (ms, ms))
            )
            for name, ms in learned_ms.items()
            for streamed in (False, True)
        }
        snapshot = self._snapshot = Snapshot(policy, "", {"r": lineup}, {"r": times})
        self._learner, self._is_learning, self.timings = HedgeLearner(None), False, []
        self.serving = WorkerState(snapshot, Upstreams(policy, lambda _: self._transport), self)
        self._app = serving_app(self.serving)

    def _learn(self):
        self._is_learning = False
        policy, lineups = self._snapshot.policy, self._snapshot.lineups
        times = self._learner.hedge_times(policy).get("r", {}) | self._snapshot.hedge_times["r"]
        self.serving.find_route("r", "").update(policy.routes["r"], lineups["r"], times)

    def add(self, record):
        if isinstance(record, SiteRecord):
            return
        if isinstance(record, Timing):
            self.timings.append(record)
            self._learner.observe([record])
            if not self._is_learning:
                self._is_learning = True
                asyncio.get_running_loop().call_later(_LEARNING_LAG_S, self._learn)
            return
        assert record.id not in self._records
        self._records[record.id] = record

    def links(self, model=None):
        return [link for link in self._transport.links if model in (None, link.body["model"])]

    def run(self, coroutine):
        return self._runner.run(coroutine)

    def sleep(self, seconds):
        self.run(asyncio.sleep(seconds))

    def ask(self, **request):
        return self.run(self.asking(**request))

    async def asking(self, *, path="/chat/completions", headers=None, leave_ms=None, **fields):
        turns = {
            "input" if path == "/responses" else "messages": [{"role": "user", "content": "Hi"}]
        }
        body = json.dumps({"model": "r", **turns, **fields}).encode()
        headers = {"authorization": f"Bearer {KEY}", **(headers or {})}
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        link, got, known = Link(self._app, f"/v1{path}", pairs, body), Got(), len(self._records)
        try:
            async with asyncio.timeout(None if leave_ms is None else leave_ms / 1000):
                start = await link.next_message()
                got.status, got.first_byte_ms = start["status"], now_ms() - link.opened_ms
                got.headers = {name.decode(): value.decode() for name, value in start["headers"]}
                async for chunk in link:
                    got.body += chunk
                got.is_complete = True
        except TimeoutError:
            pass
        got.took_ms = now_ms() - link.opened_ms
        link.close()
        await link.task
        if got.is_complete:
            assert link._messages.get_nowait() is None, "something was sent after the reply"
        is_alone = len(self._records) == known + 1
        got.record = self._records.get(got.headers.get("x-understudy-request-id")) or (
            next(reversed(self._records.values())) if is_alone else None
        )
        return got

    @property
    def records(self):
        return list(self._records.values())

    def close(self):
        """Fails if any task or connection is left."""
        self.run(self.serving.losers.close())
        self.sleep(0.01)
        left_running = asyncio.all_tasks(self._runner.get_loop())
        self._runner.close()
        assert not left_running
        assert all(link.is_closing() for link in self.links())
        assert self.serving.load.requests == self.serving.load.body_bytes == 0
