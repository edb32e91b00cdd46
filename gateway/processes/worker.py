"""A process that serves requests. It knows the policy and the ledger only from snapshots, and
reports in batches, so nothing that it does waits for the store."""

import asyncio
import pickle
import signal

import anyio
import msgspec
import structlog

from understudy.evaluation.records import Feedback, RequestRecord
from understudy.gateway.processes.channel import Batch, Channel, inherited_socket
from understudy.gateway.proxy.app import serving_app
from understudy.gateway.proxy.state import WorkerState
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.gateway.server import Server
from understudy.gateway.telemetry import metrics
from understudy.policies.hedge import Timing

log = structlog.get_logger()

_REPORT_EVERY_S = 0.1
_MAX_UNSENT_BYTES = 64 * 2**20


class ReportBuffer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._batch = Batch()
        self._sample_bytes = 0
        self._dropped = metrics.dropped.of("reports")
        self._flag_shares: dict[str, dict[str, float]] = {}

    def add(self, report: RequestRecord | Feedback | Timing) -> None:
        if isinstance(report, Timing):
            self._batch.timings.append(report)
            return
        if isinstance(report, Feedback):
            self._batch.feedback.append(report)
            return
        if report.sample:
            if self._sample_bytes + self._channel.unsent_bytes > _MAX_UNSENT_BYTES / 2:
                report.sample, report.sample_was_dropped = None, True
            else:
                self._sample_bytes += report.sample.size_bytes
        self._batch.requests.append(report)

    def flush(self, flag_shares: dict[str, dict[str, float]]) -> None:
        batch, self._batch, self._sample_bytes = self._batch, Batch(), 0
        if self._channel.unsent_bytes > _MAX_UNSENT_BYTES:
            self._dropped.inc(len(batch.requests) + len(batch.feedback))
            return
        if flag_shares != self._flag_shares:
            batch.flag_shares = self._flag_shares = flag_shares
        if batch.requests or batch.feedback or batch.timings or batch.flag_shares:
            try:
                self._channel.send(msgspec.msgpack.encode(batch))
            except Exception:
                # One odd record must not end every request that this worker has open.
                log.exception("reports_dropped")
                self._dropped.inc(len(batch.requests) + len(batch.feedback))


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

        async def follow() -> None:
            while message := await channel.receive():
                serving.apply(pickle.loads(message))
            drain()

        async def report() -> None:
            while True:
                await anyio.sleep(_REPORT_EVERY_S)
                reports.flush(serving.flags.intended_shares(serving.policy))
                serving.show_breakers()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain)
        group.start_soon(follow)
        group.start_soon(report)
        await server.serve([inherited_socket(1)])
        await serving.unseen.close()
        group.cancel_scope.cancel()
    reports.flush({})
    await channel.close()
