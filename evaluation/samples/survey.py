"""The call sites in live, passed-through and imported traffic, with their shares and costs.

Live traffic is counted from sightings, which hold no text. A route's samples lend them the words of
their prompts, and stand in for them where there are none.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.samples.sample import decode_exchange
from understudy.evaluation.samples.sightings import read_sightings
from understudy.evaluation.samples.sites import Site, ends_of, find_sites, sentence_hashes
from understudy.evaluation.samples.splitting import Seen, Splitter
from understudy.evaluation.samples.spotter import sighting_of
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import samples
from understudy.evaluation.units import shortened
from understudy.policies.config.matches import Condition
from understudy.policies.config.policy import OTHER
from understudy.policies.wire import FORMATS

Source = Literal["live", "passed_through", "imported"]

# Drawn at random, and the first few of each call site.
_SAMPLES_READ, _FIRSTS_READ = 3000, 1000
_TEXT_CHARACTERS = 60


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


def survey_route(store: Store, route: str, now: float) -> Iterator[Survey]:
    live = _read_samples(store, route, now, imported=False)
    imported = _read_samples(store, route, now, imported=True)
    prompts = {each.prompt for each in (*live, *imported) if each.prompt}
    sentences = {key: text for it in sorted(prompts) for key, text in sentence_hashes(it).items()}
    if sightings := list(map(Seen, read_sightings(store, route, now))):
        yield _survey("live", route, None, sightings, sentences, live)
    elif live:
        yield _survey("live", route, None, live, sentences)
    if imported:
        yield _survey("imported", route, None, imported, sentences)


def survey_passed_through(store: Store, now: float) -> list[Survey]:
    by_model: defaultdict[str, list[Seen]] = defaultdict(list)
    for sighting in read_sightings(store, OTHER, now):
        by_model[sighting.model].append(Seen(sighting))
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
            sighting = sighting_of(wire, body, at, route, str(body.get("model") or ""), weight)
            if exchange.answer and exchange.answer.usage:
                sighting.cost_usd = exchange.answer.usage.cost_usd
            prompt = ends_of(wire.system_prompt(body))
            stand_ins = [each for each in exchange.stand_ins if each in prompt]
            found.append(Seen(sighting, prompts.setdefault(prompt, prompt), stand_ins))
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
    site_of = find_sites(*([it.sighting.signature for it in each] for each in (seen, examples)))
    by_site: defaultdict[Site, list[Seen]] = defaultdict(list)
    for each in seen:
        by_site[site_of[each.sighting.signature]].append(each)
    sites = sorted(by_site, key=lambda it: (-_requests(by_site[it]), it.name))
    groups = [by_site[site] for site in sites]
    shown: defaultdict[Site, list[Seen]] = defaultdict(list)
    for each in examples:
        shown[site_of[each.sighting.signature]].append(each)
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
                [it for it, _ in Counter(it.sighting.model for it in group).most_common() if it],
                sorted(conditions[at]),
                matched / len(group),
                1 - matched / arrivals[at] if arrivals[at] else 0,
                Counter(it.sighting.live_name for it in group).most_common(1)[0][0],
            )
        )
    times = [each.sighting.at for each in seen if each.sighting.at and each.sighting.stands_for]
    first_at, last_at = min(times, default=None), max(times, default=None)
    return Survey(source, route, model, round(_requests(seen)), first_at, last_at, described)


def _requests(seen: Sequence[Seen]) -> float:
    return sum(each.sighting.stands_for for each in seen)


def _mean_usd(seen: Sequence[Seen]) -> float | None:
    priced = [each for each in seen if each.sighting.cost_usd is not None]
    usd = sum((each.sighting.cost_usd or 0) * each.sighting.stands_for for each in priced)
    return usd / requests if (requests := _requests(priced)) else None


def _text(site: Site, seen: Sequence[Seen], sentences: Mapping[int, str]) -> str | None:
    first = seen[0].sighting
    shared = [it for it in first.tools if all(it in each.sighting.tools for each in seen)]
    names = [f"tool {it}" for it in shared[:2]] + [f"schema {first.schema}"] * bool(first.schema)
    words = dict.fromkeys(text for key, text in sentences.items() if key in site.own)
    parts = [*names, shortened(". ".join(words), _TEXT_CHARACTERS)]
    return "; ".join(filter(None, parts)) or None
