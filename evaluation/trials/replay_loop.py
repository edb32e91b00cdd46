"""Keeps one route's trials supplied with pairs.

Replays run side by side, while one loop does all of their bookkeeping in shared transactions.
"""

import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

import anyio
import structlog
from anyio import to_thread
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.budgets import CapReached
from understudy.evaluation.calls.models import CatalogError
from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.ledger.storage import read_standing
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.store.database import Store, StoreError
from understudy.evaluation.store.loop import StoreLoop
from understudy.evaluation.trials.enrolment import enrol, open_trial, retry_skipped
from understudy.evaluation.trials.faults import Obstacle, Ruling
from understudy.evaluation.trials.marks import Review
from understudy.evaluation.trials.pairs import Demand, LeasedSample, PairQueue, Settlement, put_back
from understudy.evaluation.trials.replay import Replay, Replayer
from understudy.evaluation.trials.supply import StoredNeeds, note_needs
from understudy.evaluation.trials.trial import Stop, answer_rule
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.standing import shadowed_variants

log = structlog.get_logger()


# As many samples are claimed ahead as were replayed in this long, so slow models hoard none.
_LOOK_AHEAD_S = 0.2
# However slow reviews are, one follows this many samples, or a tenth of those so far. Otherwise a
# quick model would be paid for long after its verdict.
_MOST_UNREVIEWED = 40


class PairScored(Struct, frozen=True):
    """One sample's replays. The incumbent's is there once, however many pairs it served."""

    route: str
    replays: tuple[Replay, ...]
    # How many pairs they added to trials: none where the fault was ours, or the calls a judge's.
    pairs: int


class _Done(Struct, frozen=True):
    sample_id: int
    settlements: list[Settlement]
    replays: list[Replay] = []


class ReplayLoop:
    def __init__(
        self,
        store: Store,
        name: str,
        on_pair: Callable[[PairScored], None],
        review: Review,
        intervals: Intervals,
    ) -> None:
        self._store = store
        self._name = name
        self._on_pair = on_pair
        self._needs_of = review
        self._intervals = intervals
        self._queue = PairQueue(store, name, uuid.uuid4().hex, intervals.lease_s)
        self._replayer: Replayer | None = None
        self._configured_at = 0.0
        # The trials that have been reviewed since then.
        self._reviewed: set[int] = set()
        self._running: list[Demand] = []
        # A held sample is ready, being replayed, or done.
        self._held: set[int] = set()
        self._ready: deque[LeasedSample] = deque()
        self._done: list[_Done] = []
        self._workers = 0
        self._finish_times: deque[float] = deque(maxlen=256)
        self._review_at = self._renew_at = -math.inf
        self._replayed = self._review_after = 0
        self._wake = anyio.Event()

    def configure(self, replayer: Replayer | None) -> None:
        """None starts nothing more. Replays already begun finish under their old settings."""
        self._put_back_ready()
        self._replayer, self._running, self._review_at = replayer, [], -math.inf
        self._configured_at, self._reviewed = time.time(), set()
        self._wake.set()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as workers:
                loop = StoreLoop("shadow", partial(self._step, workers), route=self._name)
                await loop.repeat(0, failing_s=4 * self._intervals.poll_s)
        finally:
            self._put_back_ready()
            with anyio.CancelScope(shield=True):
                try:
                    await self._settle()
                except StoreError:
                    log.warning("leases_left_to_expire", route=self._name, samples=len(self._held))

    async def _step(self, workers: TaskGroup) -> None:
        """While the store is away, what is done stays in hand."""
        self._wake = anyio.Event()
        await self._settle()
        await self._renew()
        if replayer := self._replayer:
            await self._review(replayer.policy)
            await self._supply(replayer, workers)
        with anyio.move_on_after(self._intervals.poll_s):
            await self._wake.wait()

    async def _settle(self) -> None:
        if not (done := self._done[:]):
            return
        settlements = [each for sample in done for each in sample.settlements]
        stored = await to_thread.run_sync(self._queue.settle, settlements, time.time())
        del self._done[: len(done)]
        self._held -= {sample.sample_id for sample in done}
        scored = Counter(each.sample_id for each in stored if each.pair)
        self._replayed += len(scored)
        for sample in done:
            if sample.replays:
                replays = tuple(sample.replays)
                self._on_pair(PairScored(self._name, replays, scored[sample.sample_id]))

    async def _renew(self) -> None:
        if self._held and time.monotonic() >= self._renew_at:
            await to_thread.run_sync(self._queue.renew, set(self._held), time.time())
            self._renew_at = time.monotonic() + self._intervals.lease_s / 4

    async def _review(self, policy: Policy) -> None:
        if (began := time.monotonic()) < self._review_at and self._replayed < self._review_after:
            return
        self._review_after = self._replayed + max(_MOST_UNREVIEWED, self._replayed // 10)
        replayer = self._replayer
        running = await to_thread.run_sync(self._trials_to_run, policy)
        if replayer is self._replayer:
            if [each.trial for each in running] != [each.trial for each in self._running]:
                self._put_back_ready()
            self._running = running
            self._review_at = self._intervals.next_review_at(began, time.monotonic())

    def _trials_to_run(self, policy: Policy) -> list[Demand]:
        store, name, now = self._store, self._name, time.time()
        route, reviewed = policy.routes[name], self._reviewed
        if not route.shadow or not (standing := read_standing(store, name, route)):
            return []
        running = []
        for candidate in shadowed_variants(standing, route).values():
            # A restart or a new policy may have removed whatever stopped a trial.
            trial = open_trial(
                store,
                name,
                standing.incumbent,
                candidate,
                answer_rule(route),
                now,
                retry_stopped_before=self._configured_at,
            )
            if trial.stop:
                continue
            needs = self._needs_of(store, policy, trial, now)
            if needs.is_undecided and trial.id not in reviewed:
                retry_skipped(store, trial.id)
            reviewed.add(trial.id)
            judges = frozenset(task.judge.fingerprint for task in needs.judges)
            note_needs(store, trial.id, StoredNeeds(needs.pairs, needs.sample_ids, judges))
            if needs.sample_ids == frozenset():
                enrol(store, [trial.id], now, further=True)
            if needs.pairs or needs.sample_ids:
                # The metrics use today's names.
                named = replace(trial, incumbent=standing.incumbent, candidate=candidate)
                running.append(Demand(named, needs.pairs, needs.sample_ids or frozenset()))
        return running

    async def _supply(self, replayer: Replayer, workers: TaskGroup) -> None:
        now = time.monotonic()
        allowed = replayer.pace.allowed(replayer.shadow.concurrency, now)
        if not allowed:
            # Held through a long pause, a sample could be replayed after it was purged.
            self._put_back_ready()
            return
        lately = sum(at > now - _LOOK_AHEAD_S for at in self._finish_times)
        wanted = max(allowed, lately) - self._workers - len(self._ready)
        if wanted > 0 and self._running:
            aside = self._held | replayer.refusals.samples
            jobs = await to_thread.run_sync(self._claim, self._running, wanted, aside)
            if not (jobs or self._held) and aside:
                # Only refused samples are left, and credit may have come.
                jobs = await to_thread.run_sync(self._claim, self._running, 1, set())
            self._held.update(job.sample_id for job in jobs)
            self._ready.extend(jobs)
        if replayer is not self._replayer:
            self._put_back_ready()
        for _ in range(min(allowed - self._workers, len(self._ready))):
            self._workers += 1
            workers.start_soon(self._work, replayer)

    def _claim(self, running: list[Demand], count: int, held: set[int]) -> list[LeasedSample]:
        if not enrol(self._store, [each.trial.id for each in running], time.time()):
            return []
        return self._queue.claim(running, count, time.time(), held=held)

    async def _work(self, replayer: Replayer) -> None:
        try:
            while self._ready and replayer is self._replayer:
                allowed = replayer.pace.allowed(replayer.shadow.concurrency, time.monotonic())
                if self._workers > allowed:
                    break
                await self._replay(replayer, self._ready.popleft())
                self._finish_times.append(time.monotonic())
        finally:
            self._workers -= 1
            self._wake.set()

    async def _replay(self, replayer: Replayer, job: LeasedSample) -> None:
        settlements, replays = put_back(job), list[Replay]()
        try:
            settlements = await replayer.replay(job, replays)
        except (CapReached, CatalogError, StoreError) as error:
            log.info("shadow_paused", route=self._name, reason=type(error).__name__)
            replayer.pace.set_back(time.monotonic())
        except Exception as error:
            log.error("replay_failed", route=self._name, error=type(error).__name__)
            ruling = Ruling(SkipReason.INTERNAL_ERROR, Obstacle(_stop_for(error)))
            settlements = [replace(each, ruling=ruling) for each in settlements]
        finally:
            self._done.append(_Done(job.sample_id, settlements, replays))
        if any(each.ruling.obstacle for each in settlements):
            # The trial may be about to stop, and each further sample pays for the incumbent.
            self._put_back_ready()

    def _put_back_ready(self) -> None:
        self._done += [_Done(job.sample_id, put_back(job)) for job in self._ready]
        self._ready.clear()


def _stop_for(error: Exception) -> Stop:
    if isinstance(error, ConfigError):
        return Stop(str(error), "Then restart the evaluator.")
    # The message of any other error could quote a sample.
    cause = f"Replays fail inside Understudy with {type(error).__name__}."
    return Stop(cause, "Restart the evaluator, and report this if it recurs.")
