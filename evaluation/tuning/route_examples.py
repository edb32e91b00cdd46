"""A route's samples, replayed and judged against the incumbent as in a trial, but not stored."""

import time
from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from understudy.evaluation.calls.budgets import MemoryBudget
from understudy.evaluation.calls.models import Models
from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.samples.sample import SkipReason, decode_exchange
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.scoring.judges.quality import quality_judge
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import WAITING, samples
from understudy.evaluation.trials.enrolment import MAX_PAIRS_PER_USER, count_usable
from understudy.evaluation.trials.judging import PairJudging
from understudy.evaluation.trials.marks import JudgeTask, LeasedPair, MarkState
from understudy.evaluation.trials.pairs import LeasedSample
from understudy.evaluation.trials.replay import Replayer
from understudy.evaluation.trials.rounds import at_pace, without_daily_cap
from understudy.evaluation.trials.trial import (
    Pair,
    PairText,
    Side,
    Trial,
    answer_rule,
    find_trial,
    load_pairs,
    load_texts,
)
from understudy.evaluation.tuning.examples import Grade, TuningExample
from understudy.policies.answers import UNANSWERED, Answer, Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import mapping
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS
from understudy.policies.wire.limits import with_limits
from understudy.policies.wire.rendering import Request

# It takes at most a third, and leaves the rest for the trial that the new variant needs.
_MOST_SAMPLES, _SHARE = 120, 3
_SAMPLES_LOOKED_AT = 20_000
_TRIES = 3


class RouteExamples:
    def __init__(
        self,
        store: Store,
        models: Models,
        policy: Policy,
        route_name: str,
        variants: tuple[Variant, Variant],
        budget: MemoryBudget,
    ) -> None:
        """`variants` are the incumbent, and the candidate as it is before tuning."""
        self._route = route = policy.routes[route_name]
        self._budget, self._incumbent = budget, variants[0]
        uncapped, intervals = without_daily_cap(policy, route_name), Intervals(first_backoff_s=0.25)
        given = store, models, uncapped, route_name, intervals, budget
        self._replayer, self._judging = Replayer(*given), PairJudging(*given)
        judges = [load_judge(file.path) for file in route.gate.judges]
        judges += filter(None, [quality_judge(route, policy.upstreams, *variants)])
        self._tasks = [JudgeTask(judge.variant.model, judge) for judge in judges]
        self._trial = Trial(0, route_name, *variants, answer_rule(route), 0)
        self._jobs: dict[str, LeasedSample] = {}
        # The candidate's own trial has paid for these.
        self._pairs: dict[int, tuple[Pair, PairText]] = {}
        self.all: list[TuningExample] = []
        self._load(store, time.time())

    def _load(self, store: Store, now: float) -> None:
        """The first of the route's samples, whatever came of them. Taking only lost pairs would
        leave the next trial only the easy requests."""
        trial, scored = self._trial, list[Pair]()
        most = min(count_usable(store, trial.route, now) // _SHARE, _MOST_SAMPLES)
        if own := find_trial(store, trial.route, trial.incumbent, trial.candidate, trial.rule):
            scored = load_pairs(store, own)[:most]
            texts = load_texts(store, own, (it.sample_id for it in scored), now)
            self._pairs = {
                p.sample_id: (p, texts[p.sample_id]) for p in scored if p.sample_id in texts
            }
        query = (
            sa.select(*samples.c["id", "request_hash", "conversation_hash", "user_hash"])
            .where(samples.c.route == trial.route, samples.c.expires_at > now)
            .order_by(samples.c.id.not_in(self._pairs), samples.c.id)
        )
        taken, users, ids = set[str](), list[str](), list[int]()
        with store.read() as db:
            for id_, *hashes, user in db.execute(query.limit(_SAMPLES_LOOKED_AT)).all():
                has_room = len(ids) < most and not (
                    user and users.count(user) >= MAX_PAIRS_PER_USER
                )
                if has_room and taken.isdisjoint(hashes):
                    taken.update(hashes)
                    users.append(user)
                    ids.append(id_)
            rows = db.execute(sa.select(samples).where(samples.c.id.in_(ids)).order_by("id")).all()
        for row in rows:
            self._jobs[row.request_id] = LeasedSample(row.id, row.at, row.exchange, [])
            self.all.append(TuningExample(row.request_id, self._request(row.exchange)))

    def _request(self, encoded: bytes) -> Request:
        exchange, incumbent = decode_exchange(encoded), self._incumbent
        body = with_limits(exchange.request, incumbent.params)
        is_shared = self._replayer.policy.upstreams[incumbent.upstream].is_openrouter
        if is_shared and self._replayer.shadow.data_collection == "deny":
            body["provider"] = mapping(body.get("provider")) | {"data_collection": "deny"}
        return Request(FORMATS[exchange.format], body, exchange.pinned_model)

    async def grade(self, variant: Variant, examples: Sequence[TuningExample]) -> list[Grade]:
        graded: dict[str, Grade] = {}

        async def grade_one(example: TuningExample) -> None:
            found = await self._pair(example.id, variant)
            graded[example.id] = await self._graded(example, *found) if found else Grade(example, 1)

        if error := await at_pace(self._replayer, grade_one, examples):
            raise error
        return [graded[it.id] for it in examples]

    async def _pair(self, example_id: str, variant: Variant) -> tuple[Pair, PairText] | None:
        """None for a sample that a trial would skip."""
        job = replace(self._jobs[example_id], trials=[replace(self._trial, candidate=variant)])
        if earlier := self._pairs.get(job.sample_id):
            if variant.fingerprint == self._trial.candidate.fingerprint:
                return earlier
            job = replace(job, incumbent=(earlier[0].incumbent, earlier[1].incumbent))
        for _ in range(_TRIES):
            [settled] = await self._replayer.replay(job, [])
            if settled.pair and settled.answers:
                live = decode_exchange(job.exchange)
                text = PairText(
                    job.sample_id, live.format, live.request, live.answer, *settled.answers
                )
                self._pairs.setdefault(job.sample_id, (settled.pair, text))
                return settled.pair, text
            obstacle = settled.ruling.obstacle
            if obstacle and settled.ruling.state != SkipReason.BAD_REQUEST:
                raise ConfigError(f"{obstacle.stop.cause} {obstacle.stop.fix}")
            if settled.ruling.state != WAITING:
                return None
        raise ConfigError("Replays get no answer. Check the key, its credit and the network.")

    async def _graded(self, example: TuningExample, pair: Pair, text: PairText) -> Grade:
        answer, wanted = _said(text.candidate), f"A good answer is: {_said(text.incumbent)}"
        if _fault(pair.incumbent):
            if pair.incumbent.outcome in UNANSWERED and not _fault(pair.candidate):
                # Or the best prompt would be one that never lets it abstain.
                doubt = "The present model gave no answer here, so this one may be a guess."
                return Grade(example, 0.5, answer, doubt)
            return Grade(example, 1)
        if fault := _fault(pair.candidate):
            return Grade(example, 0, answer, f"{fault} {wanted}")
        for task in self._tasks:
            marked = await self._judging.mark(task, LeasedPair(0, pair, text, 0), [])
            if marked.mark.state is MarkState.WAITING:
                problem = f"The judge {task.name} gives no verdict. {marked.mark.problem}"
                raise self._budget.reached or ConfigError(problem)
            if marked.mark.state is MarkState.ERROR:
                return Grade(example, 0.5, answer, wanted)
            if (worse := marked.mark.difference or 0) > 0:
                return Grade(example, 1 - worse, answer, f"{wanted}\nA judge: {marked.reasoning}")
        return Grade(example, 1)


def _fault(side: Side) -> str:
    if side.outcome is not Outcome.OK:
        return f"Its outcome was {side.outcome}."
    if side.schema_valid is False or side.tool_calls_valid is False:
        return "It broke the response's schema, or a tool's."
    return "It ran into the output limit." if side.cut_by_callers_limit else ""


def _said(answer: Answer) -> str:
    calls = (f"{call.name}({call.arguments})" for call in answer.tool_calls)
    return "\n".join(filter(None, [answer.text, answer.refusal, *calls]))
