"""Finds the call sites among many requests' signatures.

What tells sites apart divides the requests cleanly into a few groups. What fills a slot, such as
retrieved text, has many values or overlapping ones.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from understudy.evaluation.samples.sites import MOST_SITES, Features, features_of

# Groups must be this large on average, unless there are very few.
_USUAL_GROUP, _FEW_GROUPS = 4, 3
_USUAL_NAMED_GROUP = 15
_UNEXPLAINED_SHARE = 0.1
_TRIES = 4

# Each distinct set of features, with its number of requests.
_Requests = Mapping[Features, int]


@dataclass(eq=False)
class Site:
    """A site has the requests that none of the sites inside it has."""

    # What all of its requests have, and those of the site around it do not.
    own: Features = frozenset()
    inside: dict[int, "Site"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{min(self.own):08x}" if self.own else "other"

    def of(self, features: Features) -> "Site":
        return next((it.of(features) for key, it in self.inside.items() if key in features), self)


def find_sites(
    signatures: Iterable[bytes], others: Iterable[bytes] = (), *, most_named: int = _FEW_GROUPS
) -> dict[bytes, Site]:
    """The site of each signature, and of `others`, which have no say in what sites there are.
    Up to `most_named` prompts that differ only in a name or a label's value are a site each."""
    counts = Counter(signatures)
    features = {each: frozenset(features_of(each)) for each in counts}
    by_features: Counter[Features] = Counter()
    for each, count in counts.items():
        by_features[features[each]] += count
    root, steady = Site(), steady_features(counts)
    # Breadth first, so that the limit leaves out the finest distinctions.
    waiting = [(root, dict(by_features), Features())]
    for site, requests, outer in waiting:
        common = frozenset.intersection(*requests) if requests else Features()
        site.own = common - outer
        for key, group in _divide(requests, common, steady, most_named)[
            : MOST_SITES - len(waiting)
        ]:
            site.inside[key] = Site()
            waiting.append((site.inside[key], group, common))
    features |= {each: frozenset(features_of(each)) for each in others}
    return {each: root.of(its) for each, its in features.items()}


def steady_features(signatures: Iterable[bytes]) -> Features:
    """Those that nearly always stand as far from the start, or from the end, as fixed text does."""
    seen, at = Counter[int](), Counter[tuple[int, int]]()
    for each in map(features_of, signatures):
        seen.update(each)
        at.update(zip(each, range(len(each)), strict=True))
        at.update(zip(each, range(-len(each), 0), strict=True))
    return frozenset(feature for (feature, _), count in at.items() if count > 0.9 * seen[feature])


def _divide(
    requests: _Requests, common: Features, steady: Features, most_named: int
) -> list[tuple[int, dict[Features, int]]]:
    """Nothing where what varies among these requests only fills slots."""
    holders: defaultdict[int, list[Features]] = defaultdict(list)
    for features in requests:
        for feature in features - common:
            holders[feature].append(features)
    counts = {key: sum(map(requests.__getitem__, each)) for key, each in holders.items()}
    # Beside common text, two requests may well have retrieved one passage.
    least = 3 if common else 2
    recurring = [key for key in counts if counts[key] >= least]
    recurring.sort(key=lambda key: (key not in steady, -counts[key], key))
    recurring, named = ([key for key in recurring if key % 2 == odd] for odd in (0, 1))
    left = recurring
    for _ in range(_TRIES):
        groups = dict(_exclusive(left, holders))
        if groups and (not common or _is_clean(groups, requests, frozenset(recurring), steady)):
            break
        # The commonest may be a passage that runs across the sites.
        left = [key for key in left if holders[key] != holders[left[0]]]
    else:
        # "Into French" beside "into German" is two sites. Many such values are people's names.
        groups = dict(_exclusive(named, holders))
        are_few = len(groups) <= min(most_named, sum(requests.values()) / _USUAL_NAMED_GROUP)
        if not are_few or not _is_clean(groups, requests, Features(), Features()):
            return []
    return [(key, {it: requests[it] for it in group}) for key, group in groups.items()]


def _exclusive(
    features: list[int], holders: Mapping[int, list[Features]]
) -> Iterator[tuple[int, list[Features]]]:
    taken: set[Features] = set()
    for feature in features:
        if taken.isdisjoint(holders[feature]):
            taken.update(holders[feature])
            yield feature, holders[feature]


def _is_clean(
    groups: dict[int, list[Features]], requests: _Requests, recurring: Features, steady: Features
) -> bool:
    grouped = {features for group in groups.values() for features in group}
    covered = sum(map(requests.__getitem__, grouped))
    # Steady text may be an extra paragraph that the others lack. Other text must account for all.
    is_extra = bool(groups) and steady.issuperset(groups)
    left = (
        n for it, n in requests.items() if it not in grouped and (it & recurring or not is_extra)
    )
    unexplained = sum(left)
    are_few = len(groups) <= min(max(_FEW_GROUPS, covered / _USUAL_GROUP), MOST_SITES)
    return are_few and unexplained <= _UNEXPLAINED_SHARE * sum(requests.values())
