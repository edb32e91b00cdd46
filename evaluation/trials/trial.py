"""Trials and their pairs, as the gate reads them.

The gate's guarantee needs a sequence that only ever grows at its end. So each pair gets its
position before it is replayed, and is shown only once nothing before it is still waiting.
"""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.samples.sample import SkipReason, decode_exchange
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    SCORED,
    WAITING,
    judgements,
    ledger_changes,
    pair_answers,
    pairs,
    samples,
    trial_cutoffs,
    trials,
)
from understudy.policies import jsonio
from understudy.policies.answers import Answer, Outcome
from understudy.policies.config.route import Route
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.standing import Standing, shadowed_variants
from understudy.policies.routing import Variant

# Skipped only so that pairs are independent.
SPARE = tuple(
    it.value for it in (SkipReason.REPEAT, SkipReason.SAME_CONVERSATION, SkipReason.USER_LIMIT)
)


class Stop(Struct, frozen=True):
    """Why a trial cannot go on. Each is one or more whole sentences."""

    cause: str
    fix: str


class Trial(Struct, frozen=True):
    id: int
    route: str
    incumbent: Variant
    candidate: Variant
    rule: str
    started_at: float
    stop: Stop | None = None
    # It takes only samples that are newer than this.
    samples_since: float = 0
    # Its part of the chance of a false pass, where it is one of a search's many.
    risk_share: float = 1
    scouted_at: float | None = None


class Side(Struct, frozen=True, array_like=True, gc=False):
    """One replay. None means that the measure does not apply, or could not be taken."""

    outcome: Outcome
    latency_ms: float
    first_output_ms: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    # An answer can be `ok` and still break its schema, or call a tool wrongly.
    schema_valid: bool | None = None
    tool_calls_valid: bool | None = None
    # With the live answer: on which tools are called, and on `gate.agree_on`.
    agrees_on_tool: bool | None = None
    agrees_on_path: bool | None = None
    # The request had no output limit, and `shadow.max_output_tokens` ended the answer.
    cut_by_our_limit: bool = False
    # The caller's own limit ended it, or the variant's.
    cut_by_callers_limit: bool = False
    # With as much of its prompt cached as the live request had. None where that changes nothing.
    warmed_cost_usd: float | None = None
    provider: str = ""
    # The model that answered for an alias.
    alias_target: str = ""
    # Of a candidate: those that it may be sent to when it serves.
    live_providers: tuple[str, ...] = ()

    @property
    def serving_cost_usd(self) -> float | None:
        """What compares with the other side's, as `cost_usd` does not."""
        return self.cost_usd if self.warmed_cost_usd is None else self.warmed_cost_usd

    @property
    def faults(self) -> tuple[str, ...]:
        """What is wrong with it that its outcome does not say."""
        found = {
            "It breaks the response schema.": self.schema_valid is False,
            "A tool call does not fit the tools offered.": self.tool_calls_valid is False,
            "It chose another tool than the live answer did.": self.agrees_on_tool is False,
            "It disagrees with the live answer.": self.agrees_on_path is False,
            "It ran into the request's output limit.": self.cut_by_callers_limit,
            "The trial's own output limit cut it short.": self.cut_by_our_limit,
        }
        return tuple(fault for fault, applies in found.items() if applies)


class Pair(Struct, frozen=True, array_like=True, gc=False):
    """Stored as an array, as `Side` is: a further score goes last, with a default."""

    sample_id: int
    sampled_at: float
    scored_at: float
    streamed: bool
    incumbent: Side
    candidate: Side
    # Whether the two answers are the same. None in a pair that release 0.1.0 scored.
    is_same: bool | None = None
    # Of the incumbent on the raw request, where that was assigned to it.
    live_outcome: Outcome | None = None
    # The route's `sanitizer_rule` when it was scored.
    sanitizer_rule: int = 0
    # Its sample's, which is None unless it was imported.
    logged_at: float | None = None
    # The incumbent gave no answer, so the candidate's is compared with what the caller got.
    is_against_live: bool = False


class PairText(Struct, frozen=True):
    sample_id: int
    format: str
    request: JsonObject
    live: Answer | None
    incumbent: Answer
    candidate: Answer


class ReplayedAnswer(Struct, frozen=True):
    variant: str
    model: str
    outcome: Outcome
    latency_ms: float
    faults: tuple[str, ...]
    answer: Answer


class ReplayedPair(Struct, frozen=True):
    trial_id: int
    incumbent: ReplayedAnswer
    candidate: ReplayedAnswer


_PROGRESS = sa.select(
    trials.c.next_position,
    *(
        sa.select(sa.func.count()).where(table.c.trial_id == trials.c.id, which).scalar_subquery()
        for table, which in (
            (pairs, pairs.c.state == WAITING),
            (judgements, judgements.c.state != WAITING),
        )
    ),
    sa.select(sa.func.max(ledger_changes.c.id)).scalar_subquery(),
).where(trials.c.id == sa.bindparam("id"))
_REPLAYS = (
    sa.select(trials, pairs.c.scores, pair_answers.c.answers)
    .join_from(pair_answers, trials, pair_answers.c.trial_id == trials.c.id)
    .join(pairs, (pairs.c.trial_id == trials.c.id) & (pairs.c.sample_id == sa.bindparam("sample")))
    .where(pair_answers.c.sample_id == sa.bindparam("sample"))
    .order_by(trials.c.id)
)
decode_pair = msgspec.msgpack.Decoder(Pair).decode
_decode_variant = msgspec.json.Decoder(Variant).decode
_decode_answers = msgspec.json.Decoder(tuple[Answer, Answer]).decode


def answer_rule(route: Route) -> str:
    """The fingerprint of the settings that a pair's scores depend on."""
    # With no patterns it is what it was before there were any, so that stored trials go on.
    rule = [route.answer.requires, route.gate.agree_on, *sorted(route.answer.empty_if)]
    return hashlib.sha256(jsonio.canonical(rule)).hexdigest()[:16]


def sanitizer_rule(route: Route) -> int:
    """The fingerprint of the settings that say what is replaced in a sample."""
    sample = route.sample
    rule = [sample.names, sample.name_model, sample.redact_keys, sample.redact_patterns]
    return zlib.crc32(jsonio.canonical([*rule, sample.keep_patterns]))


def find_trial(
    store: Store, route: str, incumbent: Variant, candidate: Variant, rule: str
) -> Trial | None:
    """None until an evaluator has begun it, and again once it has been ended."""
    with store.read() as db:
        row = db.execute(select_trial(route, incumbent, candidate, rule)).first()
    return trial_of(row) if row else None


def load_trial(store: Store, trial_id: int) -> Trial | None:
    """Even one that has ended."""
    with store.read() as db:
        row = db.execute(sa.select(trials).filter_by(id=trial_id)).first()
    return trial_of(row) if row else None


def current_trials(
    store: Store, name: str, route: Route, standing: Standing
) -> list[tuple[Variant, Trial | None]]:
    """Each shadowed variant with its trial. It begins none."""
    rule = answer_rule(route)
    return [
        (variant, find_trial(store, name, standing.incumbent, variant, rule))
        for variant in shadowed_variants(standing, route).values()
    ]


def trials_against(store: Store, route: str, incumbent: Variant, rule: str) -> list[Trial]:
    """The current ones that have a pair or have stopped, whoever began them."""
    has_pairs = sa.exists().where(pairs.c.trial_id == trials.c.id, pairs.c.state == SCORED)
    query = (
        sa.select(trials)
        .filter_by(route=route, incumbent_fingerprint=incumbent.fingerprint, rule=rule)
        .where(trials.c.ended_at.is_(None), has_pairs | trials.c.stop_cause.is_not(None))
    )
    with store.read() as db:
        return list(map(trial_of, db.execute(query.order_by(trials.c.id))))


def count_trials(store: Store, route: str, *, only_scouted: bool = False) -> int:
    counted = trials.c.scouted_at if only_scouted else trials.c.id
    with store.read() as db:
        return db.scalar(sa.select(sa.func.count(counted)).where(trials.c.route == route)) or 0


def end_trial(store: Store, route: str, candidate_fingerprint: str, now: float) -> None:
    """Ends the candidate's trials, if it has any. Later ones use only samples from after `now`."""
    key = {"route": route, "candidate_fingerprint": candidate_fingerprint}
    with store.write(lock=PAIRS_LOCK) as db:
        db.execute(trials.update().filter_by(**key, ended_at=None).values(ended_at=now))
        db.execute(
            upsert(db, trial_cutoffs)
            .values(**key, at=now)
            .on_conflict_do_update(
                index_elements=list(key), set_={"at": now}, where=trial_cutoffs.c.at < now
            )
        )


def load_pairs(store: Store, trial: Trial) -> list[Pair]:
    """In the order sampled. A later call returns the same list, perhaps with more at its end."""
    query = sa.select(pairs.c.scores).where(is_shown(trial)).order_by(pairs.c.position)
    with store.read() as db:
        # Fetching a long trial's rows all at once takes over twice as long.
        return [decode_pair(it) for part in db.scalars(query).partitions(500) for it in part]


def load_pair(store: Store, trial: Trial, sample_id: int) -> Pair | None:
    query = sa.select(pairs.c.scores).filter_by(trial_id=trial.id, sample_id=sample_id)
    with store.read() as db:
        scores = db.scalar(query)
    return decode_pair(scores) if scores else None


def progress(store: Store, trial: Trial) -> tuple[Any, ...]:
    """Changes when a pair is placed, settled or judged, and when the ledger does."""
    with store.read() as db:
        return tuple(db.execute(_PROGRESS, {"id": trial.id}).one())


def is_shown(trial: Trial) -> sa.ColumnElement[bool]:
    """True of the trial's scored pairs, up to the first that is still waiting."""
    of_trial = (pairs.c.trial_id == trial.id) & ~pairs.c.is_for_site
    first_waiting = sa.select(sa.func.min(pairs.c.position)).where(
        of_trial, pairs.c.state == WAITING
    )
    end = sa.func.coalesce(first_waiting.correlate(None).scalar_subquery(), 2**62)
    return of_trial & (pairs.c.state == SCORED) & (pairs.c.position < end)


def scored_out_of_turn(store: Store, trial: Trial) -> list[int]:
    """The sample ids of the pairs that `load_pairs` leaves out, the newest first."""
    scored = sa.select(pairs.c.sample_id).filter_by(trial_id=trial.id, state=SCORED)
    with store.read() as db:
        return sorted(db.scalars(scored.where(~is_shown(trial))), reverse=True)


def load_texts(
    store: Store, trial: Trial, sample_ids: Iterable[int], now: float
) -> dict[int, PairText]:
    """By sample id. Those that have expired or been purged are left out."""
    query = (
        sa.select(samples.c.id, samples.c.exchange, pair_answers.c.answers)
        .join(pair_answers)
        .where(pair_answers.c.trial_id == trial.id, samples.c.id.in_(list(sample_ids)))
        .where(samples.c.expires_at > now)
    )
    texts = {}
    with store.read() as db:
        for sample_id, encoded, answers in db.execute(query):
            live = decode_exchange(encoded)
            texts[sample_id] = PairText(
                sample_id, live.format, live.request, live.answer, *_decode_answers(answers)
            )
    return texts


def load_replays(store: Store, sample_id: int) -> list[ReplayedPair]:
    """One for each trial that has scored the sample, for as long as its text is stored."""
    found = []
    with store.read() as db:
        for row in db.execute(_REPLAYS, {"sample": sample_id}):
            trial, pair = trial_of(row), decode_pair(row.scores)
            sides = (trial.incumbent, pair.incumbent), (trial.candidate, pair.candidate)
            replays = (
                ReplayedAnswer(
                    it.name, it.model, side.outcome, side.latency_ms, side.faults, answer
                )
                for (it, side), answer in zip(sides, _decode_answers(row.answers), strict=True)
            )
            found.append(ReplayedPair(trial.id, *replays))
    return found


def select_trial(route: str, incumbent: Variant, candidate: Variant, rule: str) -> sa.Select[Any]:
    return sa.select(trials).filter_by(
        route=route,
        incumbent_fingerprint=incumbent.fingerprint,
        candidate_fingerprint=candidate.fingerprint,
        rule=rule,
        ended_at=None,
    )


def trial_of(row: sa.Row[Any]) -> Trial:
    return Trial(
        row.id,
        row.route,
        _decode_variant(row.incumbent),
        _decode_variant(row.candidate),
        row.rule,
        row.started_at,
        Stop(row.stop_cause, row.stop_fix) if row.stop_cause else None,
        row.samples_since,
        row.risk_share,
        row.scouted_at,
    )
