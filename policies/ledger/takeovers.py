"""Whose requests a route gets when a policy changes.

An entry of `match` that is new takes its requests from the narrowest one that covered them. One
with conditions that is removed leaves its requests to the narrowest that is left, and to any that
it outranked. Either way they change hands, and the ledger must follow them.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from understudy.policies.config.matches import Selector


class Takeover(NamedTuple):
    what: str
    # The route that has had them.
    owner: str
    # False where only the requests themselves could show whether two entries overlap.
    is_certain: bool = True
    is_of_a_site: bool = False
    # Of a removed entry, whose new owner must be remembered.
    key: str = ""


def find_takeovers(
    owners: Mapping[str, str], claims: Mapping[str, str], name: str, gained: Iterable[str]
) -> list[Takeover]:
    """`owners` and `claims` give each selector's route: on the record, and in the policy."""
    sites = {key: it for key in owners if (it := Selector.of_key(key)).conditions}
    removed = {key: it for key, it in sites.items() if key not in claims}
    found: list[Takeover] = []
    for key in gained:
        new = Selector.of_key(key)
        if key in owners:
            found.append(
                Takeover(str(new) if new.conditions else key, owners[key], True, key in sites)
            )
        elif new.conditions:
            found += _sources(new, name, owners, removed)
        found += (
            Takeover(f"some of {it}", owners[other], is_certain=False, is_of_a_site=True)
            for other, it in sites.items()
            if other in claims and key not in owners and it.may_overlap(new) and it.rank < new.rank
        )
    for key, site in removed.items():
        if (heir := _narrowest(site, claims)) and claims[heir] == name:
            found.append(Takeover(str(site), owners[key], is_of_a_site=True, key=key))
    return [each for each in found if each.owner != name]


def outranking(claims: Mapping[str, str], name: str) -> frozenset[str]:
    """Other routes' entries that win whichever requests they share with one of this route's."""
    own = _own_sites(claims, name)
    others = {key: Selector.of_key(key) for key in claims if own and claims[key] != name}
    return frozenset(
        key
        for key, other in others.items()
        if any(it.may_overlap(other) and it.rank < other.rank for it in own)
    )


def find_releases(
    owners: Mapping[str, str], claims: Mapping[str, str], name: str, outranked_by: Iterable[str]
) -> Iterator[Takeover]:
    """Those of `outranked_by` that are gone, where no wider entry keeps their requests from it."""
    for key in sorted(set(outranked_by) - claims.keys()):
        gone = Selector.of_key(key)
        heir = Selector.of_key(_narrowest(gone, claims) or "")
        own = _own_sites(claims, name)
        may_gain = any(it.may_overlap(gone) and heir.rank < it.rank for it in own)
        if may_gain and owners.get(key, name) != name:
            yield Takeover(f"some of {gone}", owners[key], is_certain=False, is_of_a_site=True)


def _own_sites(claims: Mapping[str, str], name: str) -> list[Selector]:
    return [it for key in claims if claims[key] == name and (it := Selector.of_key(key)).conditions]


def _sources(
    new: Selector, name: str, owners: Mapping[str, str], removed: Mapping[str, Selector]
) -> Iterator[Takeover]:
    if wider := _narrowest(new, owners):
        yield Takeover(str(new), owners[wider], is_of_a_site=True)
        return
    # It may be other words for a removed entry: the route's own, or else another's.
    alike = {key: site for key, site in removed.items() if site.may_overlap(new)}
    if name not in map(owners.get, alike):
        for key, site in alike.items():
            yield Takeover(str(site), owners[key], is_certain=False, is_of_a_site=True)


def _narrowest(selector: Selector, keys: Iterable[str]) -> str | None:
    ranks = {key: it.rank for key in keys if (it := Selector.of_key(key)).covers(selector)}
    return max(ranks, key=ranks.__getitem__, default=None)
