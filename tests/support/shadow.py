"""Samples to keep, and an evaluator that replays them against the simulator.

`python -m tests.support.shadow POLICY STORE` is such an evaluator in a process of its own.
"""

import itertools
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.gate.review import Reviews
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.records import AttemptRecord, RawSample, RequestRecord
from understudy.evaluation.retention import run_expiry
from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.samples.storage import keep
from understudy.evaluation.sanitizer import Sanitizer
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.counts import count_samples
from understudy.evaluation.trials.loops import run_shadow
from understudy.evaluation.trials.marks import Needs
from understudy.evaluation.trials.trial import answer_rule, find_trial, load_pairs
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies import jsonio
from understudy.policies.answers import Answer, Outcome, Role
from understudy.policies.config.policy import Policy, load_policy
from understudy.policies.routing import Variant

OLD, NEW = "lab/old", "lab/new"
QUICK = Intervals(poll_s=0.01, first_backoff_s=0.01, longest_backoff_s=0.05)
SANITIZER = Sanitizer()
_ANSWER = Answer("An answer")
_ids = itertools.count()


def chat(*texts, **fields):
    """The texts are the user's and the assistant's in turn."""
    roles = itertools.cycle(["user", "assistant"])
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"model": "books", "messages": messages, **fields}


def record(
    body,
    *,
    answer=_ANSWER,
    at=None,
    route="books",
    format="chat",
    user=None,
    session=None,
    redact=(),
    served_by=OLD,
    outcome=Outcome.OK,
):
    body = chat(body) if isinstance(body, str) else body
    served = Variant(served_by, served_by).fingerprint
    attempt = (served_by, served, served_by, Role.FIRST, outcome, None, 1, None, 1, 1, 0, False)
    return RequestRecord(
        id=f"request-{next(_ids)}",
        at=time.time() if at is None else at,
        route=route,
        format=format,
        streamed=bool(body.get("stream")),
        assigned=served_by,
        assigned_fingerprint=served,
        served_by=served_by,
        outcome=outcome,
        latency_ms=1,
        user=user,
        body_checksum=0,
        attempts=[AttemptRecord(*attempt)],
        sample=RawSample(jsonio.encode(body), answer, list(redact), session, None),
    )


def questions(count, start=0):
    return [record(f"Question {number}") for number in range(start, start + count)]


def policy_document(base_url="http://127.0.0.1:9/api/v1", *, shadow=None, upstreams=None, **route):
    """The built-in judge's calls would mix with the replays, so a test must ask for it."""
    gate = {"quality": "off", **route.pop("gate", {})}
    shadow = {"candidates": [NEW], "max_usd_per_day": 100, **(shadow or {})}
    return {
        "upstreams": {
            "openrouter": {"base_url": base_url, "api_key_env": None},
            **(upstreams or {}),
        },
        "routes": {"books": {"primary": OLD, "shadow": shadow, "gate": gate, **route}},
    }


def make_policy(*arguments, **settings):
    return Policy.model_validate(policy_document(*arguments, **settings))


def keep_records(store, records, policy=None):
    policy = policy or make_policy()
    keeps_media = any(route.sample.media == "keep" for route in policy.routes.values())
    results = [clean(each, SANITIZER, keeps_media=keeps_media) for each in records]
    return keep(store, policy, results, time.time())


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.glob("understudy.db*"))


async def until(condition, every_s=0.01):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(every_s)


class Lab:
    """The route `books`, whose primary is OLD and whose candidate is NEW unless told otherwise."""

    def __init__(self, store, upstream, **settings):
        self.store, self.upstream = store, upstream
        self.scored = []
        self._reviews = Reviews()
        self.is_settled = False
        # Whether the gate says when to stop. Otherwise `is_settled` does.
        self.obeys_gate = False
        self.configure(**settings)

    def configure(self, **settings):
        self.policy = make_policy(self.upstream.base_url, **settings)
        reconcile(self.store, self.policy, who="test", now=time.time())

    def keep(self, records):
        keep_records(self.store, records, self.policy)

    def trial(self, candidate=NEW):
        route = self.policy.routes["books"]
        variants = route.variant(OLD), route.variant(candidate)
        return find_trial(self.store, "books", *variants, answer_rule(route))

    def pairs(self, candidate=NEW):
        return load_pairs(self.store, self.trial(candidate))

    def buckets(self, candidate=NEW):
        return count_samples(self.store, self.trial(candidate))

    def is_idle(self, candidate=NEW):
        trial = self.trial(candidate)
        return trial and (trial.stop or not count_samples(self.store, trial).waiting)

    def _review(self, *asked):
        needs = self._reviews(*asked)
        return needs if self.obeys_gate else Needs(not self.is_settled, judges=needs.judges)

    @asynccontextmanager
    async def evaluator(self):
        async def run(models):
            await run_shadow(
                self.store,
                models,
                lambda: self.policy,
                self.scored.append,
                review=self._review,
                intervals=QUICK,
            )

        async with open_upstreams(self.policy) as models, anyio.create_task_group() as tasks:
            tasks.start_soon(run, models)
            tasks.start_soon(run_expiry, self.store, lambda: self.policy, 0.05)
            yield
            tasks.cancel_scope.cancel()

    async def score(self, records, *candidates):
        self.keep(records)
        async with self.evaluator():
            await until(lambda: all(map(self.is_idle, candidates or [NEW])))


async def _evaluate(policy_path, store_url):
    policy = load_policy(Path(policy_path))
    async with open_upstreams(policy) as models:
        await run_shadow(
            Store(store_url),
            models,
            lambda: policy,
            lambda scored: print(f"pairs {scored.pairs}", flush=True),
            review=lambda *_: Needs(pairs=True),
            intervals=Intervals(
                lease_s=2, poll_s=0.02, first_backoff_s=0.02, longest_backoff_s=0.1
            ),
        )


if __name__ == "__main__":
    anyio.run(_evaluate, *sys.argv[1:])
