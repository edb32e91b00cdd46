"""Policies and scored trials, written straight to a store, for tests of the ledger and the gate."""

import itertools
import json

import msgspec
import sqlalchemy as sa

from understudy.evaluation.ledger.moves import plan
from understudy.evaluation.samples.sample import Exchange
from understudy.evaluation.samples.sites import signature
from understudy.evaluation.scoring.judges.quality import QUALITY, Control, quality_judge
from understudy.evaluation.store import tables
from understudy.evaluation.store.tables import samples
from understudy.evaluation.trials.marks import JudgeQueue, Mark, Marked, MarkState
from understudy.evaluation.trials.trial import Pair, Side, answer_rule, find_trial
from understudy.policies.answers import Answer, Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.wire import CHAT

OLD, NEW, OTHER, SPARE = "lab-a/old", "lab-b/new", "lab-c/other", "lab-d/spare"
UPSTREAMS = {"openrouter": {"base_url": "http://127.0.0.1:9/api/v1"}}
DEFAULT_CHECKS = ["empty", "failure", "latency", "quality", "sites", "coverage"]
SHADOW = {"candidates": [NEW], "max_usd_per_day": 2}

_ids = itertools.count(1)


def policy_of(routes=None, upstreams=None, **books):
    """One route, `books`, unless `routes` gives others."""
    routes = routes or {"books": {"primary": OLD} | books}
    return Policy.model_validate({"upstreams": UPSTREAMS | (upstreams or {}), "routes": routes})


def write_policy(folder, **books):
    document = {"upstreams": UPSTREAMS, "routes": {"books": {"primary": OLD} | books}}
    (folder / "understudy.yaml").write_text(json.dumps(document))
    return policy_of(**books)


def side(outcome=Outcome.OK, latency_ms=500, cost_usd=0.001, **scores):
    return Side(outcome, latency_ms, cost_usd=cost_usd, **scores)


def mixed(count, every, unusual, usual=None):
    """`count` sides, of which one in `every` is `unusual`."""
    usual = usual or side()
    return [unusual if index % every == every - 1 else usual for index in range(count)]


def add_trial(
    store, policy, candidate_sides=None, incumbent_sides=None, *, at, name=NEW, route="books", **how
):
    """Begins or extends the trial of `name` against the incumbent. By default it is a pass."""
    candidate_sides = [side()] * 200 if candidate_sides is None else candidate_sides
    settings = policy.routes[route]
    incumbent, candidate = plan(store, policy).standings[route].incumbent, settings.variant(name)
    key = route, incumbent, candidate, answer_rule(settings)
    if not find_trial(store, *key):
        _begin(store, *key, at)
    trial = find_trial(store, *key)
    both = zip(incumbent_sides or itertools.repeat(side()), candidate_sides, strict=False)
    _add_pairs(store, trial, list(both), at, **how)
    return trial


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def judge_pairs(store, policy, trial, differences, *, at, reasoning=""):
    """The built-in judge reads the next pairs, and catches a control with each."""
    route = policy.routes[trial.route]
    judge = quality_judge(route, policy.upstreams, trial.incumbent, trial.candidate)
    marks = [
        Mark(MarkState.JUDGED, difference, control=control, caught=1)
        for difference, control in zip(differences, itertools.cycle(Control))
    ]
    queue = JudgeQueue(store, trial, QUALITY, judge.fingerprint)
    queue.settle(list(map(Marked, queue.take(len(marks), at), marks, itertools.repeat(reasoning))))


def stop_trial(store, cause, fix):
    with store.write() as db:
        db.execute(tables.trials.update().values(stop_cause=cause, stop_fix=fix))


def _begin(store, route, incumbent, candidate, rule, at):
    counters = [
        c.name for c in tables.trials.c if not (c.nullable or c.primary_key or c.server_default)
    ]
    row = dict.fromkeys(counters, 0) | {
        "route": route,
        "incumbent_fingerprint": incumbent.fingerprint,
        "candidate_fingerprint": candidate.fingerprint,
        "rule": rule,
        "incumbent": msgspec.json.encode(incumbent),
        "candidate": msgspec.json.encode(candidate),
        "started_at": at,
        "last_sample_id": 2**40,
    }
    with store.write() as db:
        db.execute(tables.trials.insert().values(row))


def _add_pairs(
    store, trial, both, at, streamed=False, text=None, texts=None, seconds_apart=0, same=True
):
    """With `text`, each pair has it as its request and as both answers. `texts` has a chat request
    and two answers for each."""
    pairs = [
        Pair(next(_ids), at - (len(both) - index) * seconds_apart, at, streamed, *sides, same)
        for index, sides in enumerate(both)
    ]
    if not pairs:
        return
    with store.write() as db:
        start = db.scalar(sa.select(sa.func.count()).where(tables.pairs.c.trial_id == trial.id))
        rows = [
            {"position": position, "sample_id": pair.sample_id}
            | {"scores": msgspec.msgpack.encode(pair)}
            | {"signature": texts and signature(CHAT, texts[position - start][0])}
            for position, pair in enumerate(pairs, start)
        ]
        db.execute(tables.pairs.insert().values(trial_id=trial.id, state=tables.SCORED), rows)
        if text is not None:
            _add_texts(db, trial, pairs, [(asking(text), Answer(text), Answer(text))] * len(pairs))
        elif texts:
            _add_texts(db, trial, pairs, texts)


def _add_texts(db, trial, pairs, texts):
    hashes = {c.name: "" for c in samples.c if c.name.endswith("_hash")}
    insert = samples.insert().values(
        route=trial.route, at=pairs[0].sampled_at, expires_at=2**33, outcome="ok", **hashes
    )
    encode, both = (
        msgspec.json.encode,
        list(zip((it.sample_id for it in pairs), texts, strict=True)),
    )
    db.execute(
        insert,
        [
            {"id": id_, "request_id": f"r{id_}", "exchange": encode(Exchange("chat", request, old))}
            for id_, (request, old, _) in both
        ],
    )
    db.execute(
        tables.pair_answers.insert().values(trial_id=trial.id),
        [{"sample_id": id_, "answers": encode(answers)} for id_, (_, *answers) in both],
    )
