"""A process that serves requests. It knows the policy and the ledger only from snapshots, and
reports in batches, so nothing that it does waits for the store."""

import asyncio
import os
import pickle
import signal

import anyio
import msgspec

from understudy.evaluation.records import Feedback, OpenSince, RawSample, RequestRecord, SiteRecord
from understudy.evaluation.samples.sample import MAX_BODY_BYTES, Skipped
from understudy.evaluation.samples.sampler import Allowances
from understudy.evaluation.samples.throttle import QueueSpace
from understudy.gateway.processes.channel import (
    CUT_SHORT,
    REPORT_NOW,
    Batch,
    Channel,
    inherited_socket,
)
from understudy.gateway.proxy.app import serving_app
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.gateway.server import Server
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.policies.hedge import Timing

_REPORT_EVERY_S = 0.1
_SAMPLE_QUEUE_BYTES = 32 * 2**20
# Past what samples can take, so that they never cost a record.
_MAX_UNSENT_BYTES = 160 * 2**20


class ReportBuffer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._batch = Batch()
        self._space = QueueSpace(_SAMPLE_QUEUE_BYTES)
        self._dropped = metrics.dropped.of("reports")
        self._flag_shares: dict[str, dict[str, float]] = {}
        self._had_open = False

    def add(self, report: RequestRecord | Feedback | Timing | SiteRecord) -> None:
        if isinstance(report, SiteRecord):
            self._batch.site_records.append(report)
            return
        if isinstance(report, Timing):
            self._batch.timings.append(report)
            return
        if isinstance(report, Feedback):
            self._batch.feedback.append(report)
            return
        if report.sample:
            self._admit_sample(report, report.sample)
        self._batch.requests.append(report)

    def note_open(self, by_route: dict[str, OpenSince]) -> None:
        if by_route or self._had_open:
            self._batch.open_since = {os.getpid(): by_route}
        self._had_open = bool(by_route)

    def _admit_sample(self, report: RequestRecord, sample: RawSample) -> None:
        route = report.route
        if not self._space.admits(route, is_essential=sample.choice.is_essential):
            report.sample, report.sample_was_dropped = None, True
        else:
            if len(sample.body) > MAX_BODY_BYTES:
                sample.body = b""
            self._space.hold(route, sample.size_bytes)

    def flush(
        self,
        flag_shares: dict[str, dict[str, float]],
        passed_over: list[Skipped],
        was_asked_for: bool = False,
    ) -> None:
        batch, self._batch = self._batch, Batch()
        batch.passed_over = passed_over
        if not self._channel.unsent_bytes:
            self._space = QueueSpace(_SAMPLE_QUEUE_BYTES)
        undelivered = len(batch.requests) + len(batch.feedback) + len(batch.site_records)
        has_room = self._channel.unsent_bytes <= _MAX_UNSENT_BYTES
        if flag_shares != self._flag_shares and has_room:
            batch.flag_shares = self._flag_shares = flag_shares
        has_news = passed_over or batch.timings or batch.flag_shares or batch.open_since
        if (undelivered or has_news) and has_room:
            with contained("reports"):
                self._channel.send(msgspec.msgpack.encode(batch))
                undelivered = 0
        if undelivered:
            self._dropped.inc(undelivered)
        if has_room or was_asked_for:
            self._channel.send_metrics(was_asked_for)


async def main() -> None:
    channel = await Channel.to_parent()
    if (first := await channel.receive()) is None:
        return
    snapshot, reports = pickle.loads(first), ReportBuffer(channel)
    async with open_upstreams(snapshot.policy) as upstreams, anyio.create_task_group() as group:
        serving = WorkerState(snapshot, upstreams, reports)
        server = Server(serving_app(serving))

        def drain() -> None:
            server.should_exit = True

        def report(was_asked_for: bool = False) -> None:
            flag_shares = {}
            with contained("flags"):
                flag_shares = serving.flags.intended_shares(serving.policy)
            with contained("gauges"):
                serving.set_gauges()
            with contained("reports"):
                reports.note_open(serving.review_open_requests())
            reports.flush(flag_shares, serving.sampler.take_passed_over(), was_asked_for)

        async def follow() -> None:
            while message := await channel.receive():
                if message == REPORT_NOW:
                    report(was_asked_for=True)
                    continue
                with contained("snapshot"):
                    if isinstance(news := pickle.loads(message), Allowances):
                        serving.sampler.allow(news)
                    else:
                        serving.apply(news)
            drain()

        async def report_often() -> None:
            while True:
                await anyio.sleep(_REPORT_EVERY_S)
                report()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain)
        asyncio.get_running_loop().add_signal_handler(CUT_SHORT, server.cut_connections)
        group.start_soon(follow)
        group.start_soon(report_often)
        # The first report tells `serve` that this worker is up.
        report()
        await server.serve([inherited_socket(2)])
        await serving.losers.close()
        group.cancel_scope.cancel()
    reports.note_open({})
    reports.flush({}, serving.sampler.take_passed_over())
    await channel.close()
