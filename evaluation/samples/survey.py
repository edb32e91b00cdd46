"""The call sites in live, passed-through and imported traffic, with their shares and costs.

Live traffic is counted from site records, which hold no text. A route's samples lend them the words
of their prompts, and stand in for them where there are none.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.records import SiteRecord
from understudy.evaluation.samples.clustering import Site, find_sites
from understudy.evaluation.samples.sample import decode_exchange
from understudy.evaluation.samples.sites import ends_of, sentence_hashes, site_record_of
from understudy.evaluation.samples.splitting import Seen, Splitter
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import samples, site_records
from understudy.evaluation.units import shortened
from understudy.policies.config.matches import Condition
from understudy.policies.config.policy import OTHER
from understudy.policies.wire import FORMATS

Source = Literal["live", "passed_through", "imported"]

# Drawn at random, and the first few of each call site.
_SAMPLES_READ, _FIRSTS_READ = 3000, 1000
_TEXT_CHARACTERS = 60
_KEPT_S = 7 * DAY_S
_MOST_PER_ROUTE = 10_000
_decode = msgspec.msgpack.Decoder(SiteRecord).decode


class SeenSite(Struct, frozen=True):
    # As in the gate's report.
    name: str
    share: float
    # Both are None where no cost was reported.
    cost_share: float | None
    cost_per_request_usd: float | None
    # What sets it apart, where a sample or a name shows that.
    text: str | None
    # That its requests asked for, the commonest first.
    models: list[str]
    # None for one that has nothing that the others lack.
    conditions: list[Condition]
    # Of its own requests, those that the conditions would take.
    matched_share: float
    # Of the requests that they would take, those of other sites.
    stray_share: float
    # What `status`, alerts and the log call most of its requests.
    live_name: str


class Survey(Struct, frozen=True):
    """One route's live or imported requests, or those for one model that pass through."""

    source: Source
    route: str | None
    model: str | None
    # An estimate, on a busy route.
    requests: int
    # None for a log that has no times.
    first_at: float | None
    last_at: float | None
    # The largest first.
    sites: list[SeenSite]


def keep_site_records(store: Store, seen: Sequence[SiteRecord]) -> None:
    rows = [{"route": it.route, "at": it.at, "record": msgspec.msgpack.encode(it)} for it in seen]
    with store.write(lock="site_records") as db:
        db.execute(site_records.insert(), rows)
        db.execute(
            site_records.delete().where(site_records.c.at < min(it.at for it in seen) - _KEPT_S)
        )
        for route in {each.route for each in seen}:
            its = site_records.c.route == route
            newest = sa.select(site_records.c.id).where(its).order_by(site_records.c.id.desc())
            if last := db.scalar(newest.offset(_MOST_PER_ROUTE).limit(1)):
                db.execute(site_records.delete().where(its, site_records.c.id <= last))


def _read_site_records(store: Store, route: str, now: float) -> list[SiteRecord]:
    kept = sa.select(site_records.c.record).filter_by(route=route)
    with store.read() as db:
        return list(map(_decode, db.scalars(kept.where(site_records.c.at > now - _KEPT_S))))


def survey_route(store: Store, route: str, now: float) -> Iterator[Survey]:
    live = _read_samples(store, route, now, imported=False)
    imported = _read_samples(store, route, now, imported=True)
    prompts = {each.prompt for each in (*live, *imported) if each.prompt}
    sentences = {key: text for it in sorted(prompts) for key, text in sentence_hashes(it).items()}
    if recorded := list(map(Seen, _read_site_records(store, route, now))):
        yield _survey("live", route, None, recorded, sentences, live)
    elif live:
        yield _survey("live", route, None, live, sentences)
    if imported:
        yield _survey("imported", route, None, imported, sentences)


def survey_passed_through(store: Store, now: float) -> list[Survey]:
    by_model: defaultdict[str, list[Seen]] = defaultdict(list)
    for record in _read_site_records(store, OTHER, now):
        by_model[record.model].append(Seen(record))
    found = [_survey("passed_through", None, it or None, by_model[it], {}) for it in by_model]
    return sorted(found, key=lambda each: -each.requests)


def _read_samples(store: Store, route: str, now: float, *, imported: bool) -> list[Seen]:
    origin = samples.c.logged_at.is_not(None) if imported else samples.c.logged_at.is_(None)
    which = samples.c.route == route, samples.c.expires_at > now, origin
    ids = sa.select(samples.c.id).where(*which)
    with store.read() as db:
        stored = db.scalar(sa.select(sa.func.count()).where(*which)) or 0
        drawn = set(db.scalars(ids.order_by(samples.c.draw).limit(_SAMPLES_READ)))
        ranked = ids.where(samples.c.site_rank > 0).order_by(samples.c.site_rank)
        chosen = sorted({*drawn, *db.scalars(ranked.limit(_FIRSTS_READ))})
    found, prompts = [], dict[str, str]()
    one = sa.select(samples).where(samples.c.id == sa.bindparam("id"))
    with store.read() as db:
        for row in (row for it in chosen for row in db.execute(one, {"id": it})):
            exchange = decode_exchange(row.exchange)
            wire, body = FORMATS[exchange.format], exchange.request
            weight = row.stands_for * stored / len(drawn) if row.id in drawn else 0
            at = row.logged_at if imported else row.at
            record = site_record_of(wire, body, at, route, str(body.get("model") or ""), weight)
            if exchange.answer and exchange.answer.usage:
                record.cost_usd = exchange.answer.usage.cost_usd
            prompt = ends_of(wire.system_prompt(body))
            stand_ins = [each for each in exchange.stand_ins if each in prompt]
            found.append(Seen(record, prompts.setdefault(prompt, prompt), stand_ins))
    return found


def _survey(
    source: Source,
    route: str | None,
    model: str | None,
    seen: list[Seen],
    sentences: Mapping[int, str],
    examples: Sequence[Seen] = (),
) -> Survey:
    """`examples` only test the conditions. Their stand-ins would pass for a further call site."""
    site_of = find_sites(*([it.record.signature for it in each] for each in (seen, examples)))
    by_site: defaultdict[Site, list[Seen]] = defaultdict(list)
    for each in seen:
        by_site[site_of[each.record.signature]].append(each)
    sites = sorted(by_site, key=lambda it: (-_requests(by_site[it]), it.name))
    groups = [by_site[site] for site in sites]
    shown: defaultdict[Site, list[Seen]] = defaultdict(list)
    for each in examples:
        shown[site_of[each.record.signature]].append(each)
    splitter = Splitter([by_site[site] + shown[site] for site in sites], sentences)
    conditions = splitter.conditions()
    destinations = splitter.destinations(conditions)
    arrivals = Counter(destinations.get(each) for each in seen)
    requests = _requests(seen) or 1
    all_usd = sum((_mean_usd(group) or 0) * _requests(group) for group in groups)
    described = []
    for at, (site, group) in enumerate(zip(sites, groups, strict=True)):
        mean_usd, matched = _mean_usd(group), sum(destinations.get(it) == at for it in group)
        described.append(
            SeenSite(
                site.name,
                _requests(group) / requests,
                mean_usd * _requests(group) / all_usd if all_usd and mean_usd is not None else None,
                mean_usd,
                _text(site, group, sentences),
                [it for it, _ in Counter(it.record.model for it in group).most_common() if it],
                sorted(conditions[at]),
                matched / len(group),
                1 - matched / arrivals[at] if arrivals[at] else 0,
                Counter(it.record.live_name for it in group).most_common(1)[0][0],
            )
        )
    times = [each.record.at for each in seen if each.record.at and each.record.stands_for]
    first_at, last_at = min(times, default=None), max(times, default=None)
    return Survey(source, route, model, round(_requests(seen)), first_at, last_at, described)


def _requests(seen: Sequence[Seen]) -> float:
    return sum(each.record.stands_for for each in seen)


def _mean_usd(seen: Sequence[Seen]) -> float | None:
    priced = [each for each in seen if each.record.cost_usd is not None]
    usd = sum((each.record.cost_usd or 0) * each.record.stands_for for each in priced)
    return usd / requests if (requests := _requests(priced)) else None


def _text(site: Site, seen: Sequence[Seen], sentences: Mapping[int, str]) -> str | None:
    first = seen[0].record
    shared = [it for it in first.tools if all(it in each.record.tools for each in seen)]
    names = [f"tool {it}" for it in shared[:2]] + [f"schema {first.schema}"] * bool(first.schema)
    words = dict.fromkeys(text for key, text in sentences.items() if key in site.own)
    parts = [*names, shortened(". ".join(words), _TEXT_CHARACTERS)]
    return "; ".join(filter(None, parts)) or None
