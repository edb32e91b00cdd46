"""Turns logged requests into a route's samples, by way of the cleaner.

A log is in some order: by time, by call site, by label. A trial stops as soon as it can, and
`sample.max_mb` may take only a part, so both would judge by the log's beginning. So conversations
are shuffled, and go in whole until the route is full.

That takes two readings. The first notes only hashes and sizes. The second sanitizes what will fit.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.inputs.logs import read_logs, time_of
from understudy.evaluation.inputs.requests import Logged, Unfit, UnfitRow
from understudy.evaluation.records import AttemptRecord, Choice, RawSample, RequestRecord
from understudy.evaluation.samples.cleaner import clean, turn_digests
from understudy.evaluation.samples.lookup import iter_samples, stored_ids
from understudy.evaluation.samples.sample import (
    KEPT,
    ROW_BYTES,
    UNDATED,
    CleanSample,
    Skipped,
    SkipReason,
)
from understudy.evaluation.samples.sampler import Sampler
from understudy.evaluation.samples.sites import sentence_hashes
from understudy.evaluation.samples.spool import Cleaned, Noted, Spool, open_spool
from understudy.evaluation.samples.storage import DAY_S, is_full, keep, read_sizes
from understudy.evaluation.samples.volume import forget_logged, note_logged
from understudy.evaluation.sanitizer import Sanitizer
from understudy.evaluation.store.database import Store
from understudy.policies import jsonio
from understudy.policies.answers import Outcome, Role, classify
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.matching import RouteTable, models_meant
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS

ALREADY_IMPORTED, DUPLICATE = "already_imported", "duplicate"
OTHER_ROUTE, OTHER_MODEL = "other_route", "other_model"

# Of `sample.max_mb`. Above it the evaluator erases samples, to leave room for replays' answers.
_FILL_TO = 0.75
# Sizes are estimates until a request has been sanitized, and a further reading is slow.
_SPARE, _SPARE_BYTES = 1.2, 2**18
_BATCH_SAMPLES, _BATCH_BYTES = 500, 4 * 2**20
_MODEL_NAME = re.compile(r"[\w.:/@~+-]{1,160}", re.ASCII)
_MODELS_TOLD_APART = 100
_SAMPLES_CHECKED, _STRAY_SHARE = 2000, 0.02

# Is given what is being done, and the share of it that is done.
OnProgress = Callable[[str, float], object]


class SkippedRows(Struct):
    rows: int
    # `file:line` of one of them, and what is wrong there if the cause alone does not say.
    place: str
    problem: str = ""


@dataclass
class Imported:
    route: str
    rows: int = 0
    kept: int = 0
    # The rest are of those kept.
    conversations: int = 0
    with_answer: int = 0
    first_logged_at: float | None = None
    last_logged_at: float | None = None
    # Of all the requests read.
    shapes: Counter[str] = field(default_factory=Counter)
    models: Counter[str] = field(default_factory=Counter)
    # By cause.
    skipped: dict[str, SkippedRows] = field(default_factory=dict)

    def skip(self, cause: str, place: str, problem: str = "") -> None:
        self.skipped.setdefault(str(cause), SkippedRows(0, place, problem)).rows += 1


def import_logs(
    store: Store,
    policy: Policy,
    route_name: str,
    paths: Sequence[Path],
    now: float,
    on_progress: OnProgress = lambda _doing, _share: None,
) -> Imported:
    """A fault in a file stops it before anything is stored. An interrupted one can be run again."""
    with open_spool() as spool:
        return _Import(store, policy, route_name, paths, now, on_progress, spool).run()


@dataclass
class _Import:
    store: Store
    policy: Policy
    name: str
    paths: Sequence[Path]
    now: float
    on_progress: OnProgress
    spool: Spool

    def __post_init__(self) -> None:
        self.route = self.policy.routes[self.name]
        self.sanitizer = Sanitizer(**self.route.sample.sanitizer_rules)
        self.table = RouteTable(self.policy, sentence_hashes)
        self.primary = self.route.variant(self.route.primary).model
        known = self.table.models | {self.primary}
        self.meant_by = lru_cache(_MODELS_TOLD_APART)(partial(models_meant, models=known))
        self.result = Imported(self.name)
        self.unkept: Counter[SkipReason] = Counter()

    def run(self) -> Imported:
        self._note_rows()
        self.spool.link_conversations()
        self._leave_out_stored()
        forget_logged(self.store, self.name, self.now)
        while (room_bytes := self._room_bytes()) > 0:
            if not self.spool.choose(room_bytes * _SPARE + _SPARE_BYTES):
                break
            self._clean_chosen()
            self._keep_shuffled(room_bytes)
        self._keep_small_sites()
        for place in chain(self.spool.places("new"), self.spool.places("clean")):
            self.result.skip(SkipReason.OVER_MAX_MB, place)
        self._count_unkept()
        self._count_days()
        return self.result

    def _read(self, doing: str) -> Iterator[tuple[int, str, Logged | UnfitRow]]:
        found = read_logs(self.paths, lambda share: self.on_progress(doing, share))
        return ((number, row.place, it) for number, (row, it) in enumerate(found))

    def _note_rows(self) -> None:
        result, sampler = self.result, Sampler(Random(0))
        for number, place, logged in self._read("Reading"):
            result.rows += 1
            if isinstance(logged, UnfitRow):
                result.skip(logged.cause, place, logged.problem)
                continue
            if (at := time_of(place, logged.when) if logged.when else UNDATED) is None:
                problem = f"its time is {logged.when!r:.60}. Write it as 2026-12-03 14:30."
                result.skip(Unfit.UNREADABLE, place, problem)
                continue
            result.shapes[logged.shape] += 1
            model = _model_name(logged)
            if model and (model in result.models or len(result.models) < _MODELS_TOLD_APART):
                result.models[model] += 1
            if cause := self._why_not_ours(logged):
                problem = (
                    f"asks for {model or 'a model'}, which {self.name} does not serve. Import it "
                    "into a route that has that model as its `primary` or in its `match`."
                )
                result.skip(cause, place, problem if cause == OTHER_MODEL else "")
                continue
            choice = sampler.choose(self.name, logged.wire, logged.body, self.now)
            if not self._note(number, place, logged, at, choice.site_rank if choice else None):
                result.skip(DUPLICATE, place)

    def _why_not_ours(self, logged: Logged) -> str | None:
        """It must be for a model that the route matches or has as its primary, or name none."""
        own = {each.model for each in self.route.selectors}
        find = partial(self.table.find, wire=logged.wire, body=logged.body)
        # A proxy's alias says nothing, but the answer names its model.
        names = filter(None, (logged.model, logged.answer and logged.answer.model))
        meant = next(filter(None, map(self.meant_by, names)), set[str]())
        asked = meant & {*own, self.name}
        if logged.model and not asked:
            is_taken = any(map(find, meant))
            if self.primary not in meant or (own and is_taken):
                return OTHER_ROUTE if is_taken else OTHER_MODEL
        return None if self.name in map(find, asked or own or [self.name]) else OTHER_ROUTE

    def _note(self, number: int, place: str, logged: Logged, at: float, rank: int | None) -> bool:
        own_id = self._id_of(logged, at)
        *earlier, turns = turn_digests(self.name, logged.user, logged.wire, logged.body)
        session = logged.session and _digest([logged.user, logged.session])
        is_left_out = logged.wire.has_media(logged.body) and self.route.sample.media == "skip"
        size = 0 if is_left_out else ROW_BYTES + len(jsonio.encode([logged.body, logged.answer]))
        depth, before = len(logged.wire.turns(logged.body)), "" if session else " ".join(earlier)
        return self.spool.add(
            Noted(number, own_id, place, at, size, rank, depth, turns, before, session or own_id)
        )

    def _id_of(self, logged: Logged, at: float) -> str:
        """The same in any export. A log's ids alone repeat: `request-1` is in every batch."""
        return _digest([logged.id or [at, logged.user], logged.body])

    def _request_id(self, own_id: str) -> str:
        return f"imported{self.store.keyed_hash(f'{self.name} {own_id}')}"

    def _leave_out_stored(self) -> None:
        for page in self.spool.pages(_BATCH_SAMPLES):
            by_id = {self._request_id(own_id): (number, place) for number, own_id, place in page}
            stored = stored_ids(self.store, by_id)
            for number, place in (each for key, each in by_id.items() if key in stored):
                self.spool.finish(number)
                self.result.skip(ALREADY_IMPORTED, place)

    def _room_bytes(self) -> float:
        return _FILL_TO * self.route.sample.max_bytes - self._size_bytes()

    def _size_bytes(self) -> int:
        with self.store.read() as db:
            return read_sizes(db, self.name)[self.name]

    def _clean_chosen(self) -> None:
        for number, place, logged in self._read("Sanitizing"):
            if row := self.spool.chosen(number):
                own_id, at, rank = row
                if isinstance(logged, UnfitRow) or self._id_of(logged, at) != own_id:
                    raise _changed(place)
                sample = self._clean(logged, self._request_id(own_id), at, Choice(site_rank=rank))
                self.spool.add_clean(number, sample)
        if lost := next(self.spool.places("chosen"), None):
            raise _changed(lost)

    def _clean(
        self, logged: Logged, request_id: str, logged_at: float, choice: Choice
    ) -> CleanSample | Skipped:
        if logged.was_cut:
            return Skipped(self.name, SkipReason.CUT_IN_LOG)
        model, answer = _model_name(logged), logged.answer
        outcome = answer and classify(
            answer,
            wants_json=logged.wire.wants_json(logged.body),
            requires=self.route.answer.requirement(),
        )
        body = jsonio.encode(logged.body)
        answer = answer and replace(answer, model=model, provider="")
        raw = RawSample(body, answer, [], logged.session, model or None, choice=choice)
        told, author = outcome or Outcome.OK, Variant(model, model).fingerprint
        attempt = AttemptRecord(
            model, author, model, Role.FIRST, told, None, 0, None, 0, 0, 0, True
        )
        record = RequestRecord(
            *(request_id, self.now, self.name, logged.wire.name, False, model, author),
            *(model or None, told, 0, logged.user, 0, [attempt] if answer else [], raw),
        )
        sample = clean(record, self.sanitizer, keeps_media=self.route.sample.media == "keep")
        if isinstance(sample, Skipped):
            return sample
        return replace(sample, outcome=outcome, logged_at=min(logged_at, self.now))

    def _keep_shuffled(self, room_bytes: float) -> None:
        """Until it is full a route takes conversations of any size, or short ones would win."""
        waiting = sum(1 for _ in self.spool.places("clean"))
        batch, batch_bytes, done = list[Cleaned](), 0, 0
        for _, group in groupby(self.spool.shuffled(), lambda it: it.conversation):
            if batch_bytes >= room_bytes:
                break
            kept_any = False
            for each in group:
                batch.append(each)
                batch_bytes += each.size_bytes
                kept_any |= each.size_bytes > 0
                if len(batch) >= _BATCH_SAMPLES or batch_bytes >= _BATCH_BYTES:
                    self._keep(batch)
                    self.on_progress("Storing", (done := done + len(batch)) / waiting)
                    batch, batch_bytes, room_bytes = [], 0, room_bytes - batch_bytes
            self.result.conversations += kept_any
        self._keep(batch)

    def _keep_small_sites(self) -> None:
        """They count in no rate, since chance did not choose them."""
        for each in self.spool.first_of_sites():
            if isinstance(each.sample, CleanSample) and not is_full(self._size_bytes(), self.route):
                choice = replace(each.sample.choice, stands_for=0)
                self._keep([each._replace(sample=replace(each.sample, choice=choice))])

    def _keep(self, batch: list[Cleaned]) -> None:
        result = self.result
        samples = [it.sample for it in batch if isinstance(it.sample, CleanSample)]
        fates = iter(keep(self.store, self.policy, samples, self.now))
        for each in batch:
            self.spool.finish(each.number)
            if isinstance(sample := each.sample, Skipped):
                self.unkept[sample.reason] += 1
                result.skip(sample.reason, each.place)
            elif (fate := next(fates)[1]) != KEPT:
                result.skip(fate, each.place)
            else:
                result.kept += 1
                result.with_answer += sample.outcome is not None
                if at := sample.logged_at:
                    result.first_logged_at = min(result.first_logged_at or at, at)
                    result.last_logged_at = max(result.last_logged_at or at, at)

    def _count_days(self) -> None:
        hashed = ((at, self.store.keyed_hash(own_id)) for at, own_id in self.spool.dated_ids())
        note_logged(self.store, self.name, hashed, self.now + self.route.sample.keep_days * DAY_S)

    def _count_unkept(self) -> None:
        """For the gate's `coverage`. An earlier import has counted its own share of them."""
        known = self.result.skipped.get(ALREADY_IMPORTED)
        new_share = self.result.kept / (self.result.kept + known.rows) if known else 1
        counts = {reason: round(rows * new_share) for reason, rows in self.unkept.items()}
        unkept = [Skipped(self.name, reason, rows) for reason, rows in counts.items() if rows]
        keep(self.store, self.policy, unkept, self.now)


def refuse_moved(store: Store, policy: Policy, name: str, now: float) -> None:
    """Once a call site has its own route, its samples would water down the old one's evidence.
    Live samples cannot be told so, since a header may have chosen their route."""
    route, table = policy.routes[name], RouteTable(policy, sentence_hashes)
    # Sanitizing can take a route's own words out of a prompt, and that is no move.
    alone = RouteTable(policy.model_copy(update={"routes": {name: route}}), sentence_hashes)
    own, moved, read = {each.model for each in route.selectors}, Counter[str | None](), 0
    for sample in islice(iter_samples(store, name, now), _SAMPLES_CHECKED):
        if sample.logged_at is not None:
            read, request = read + 1, (FORMATS[sample.format], sample.request)
            asked = models_meant(str(sample.request.get("model")), {*own, name}) or own or {name}
            now_at = {table.find(it, *request) for it in asked if alone.find(it, *request)}
            moved.update(() if name in now_at else list(now_at)[:1])
    if moved.total() > _STRAY_SHARE * read:
        raise ConfigError(
            f"{moved.total() / read:.0%} of the imported samples of {name} would now go to "
            f"{' or '.join(sorted(map(str, moved)))}, and say nothing of the requests that are "
            f"left. Run `understudy samples purge {name}`, and import the log into it again."
        )


def _changed(place: str) -> ConfigError:
    return ConfigError(f"{place}: changed while it was being read. Import a copy of the file.")


def _model_name(logged: Logged) -> str:
    """It is stored as it is, so it must not be free text."""
    return logged.model if _MODEL_NAME.fullmatch(logged.model) else ""


def _digest(value: object) -> str:
    return hashlib.sha256(jsonio.canonical(value)).hexdigest()[:32]
