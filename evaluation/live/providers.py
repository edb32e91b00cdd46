"""Finds a provider that is much worse than its model's others, on empty answers or on failures.

OpenRouter does not choose providers at random: some cannot take tools, or a long prompt. So a
provider is only ever compared with the others on the same kind of request. A CUSUM against their
recent rate finds the stretch under suspicion. An exact test on that stretch alone then shows that
the others were sound at the same time.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct, field
from msgspec.structs import astuple

from understudy.evaluation.live.causes import RequestSummary
from understudy.evaluation.live.history import EMPTY, FAILURE
from understudy.evaluation.statistics.cusum import weigh
from understudy.evaluation.statistics.summaries import chance_of_as_many, wilson_interval

_RECENT_KEPT = 150
_MARGIN = 0.05
_MILD_ODDS, _STEEP_ODDS = 3.0, 25.0
_SUSPECT_EVIDENCE = 10_000.0
_PROVEN = 0.0004
_FEWEST_OTHERS, _MOST_OTHERS = 3, 40
_Z = 1.3
# A stretch of this many of its own, or of the others', starts afresh or stops growing.
_LONGEST_STRETCH, _MOST_COUNTED = 200, 2000
_MOST_SUSPECTS = 32
_LATEST, _MANY_ERRORS = 10, 6
# A variant's faults may be one provider's while the others go wrong at most this share as often.
_MUCH_LESS = 0.2
_LATEST_FAULTS = 20


class Counts(Struct, array_like=True):
    bad: int = 0
    of: int = 0
    others_bad: int = 0
    others_of: int = 0


class Suspect(Struct):
    provider: str
    signal: str
    since: float
    mild: float = 1.0
    steep: float = 1.0
    by_kind: dict[str, Counts] = field(default_factory=dict)
    is_proven: bool = False

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*map(astuple, self.by_kind.values()), strict=True)))

    def observe(self, bad: bool, kind: str, others_rate: float, enough: float) -> None:
        counts = self.by_kind.setdefault(kind, Counts())
        counts.bad, counts.of = counts.bad + bad, counts.of + 1
        rate = min(others_rate + _MARGIN, 1)
        self.mild = min(weigh(self.mild, bad, rate, _MILD_ODDS), enough)
        self.steep = min(weigh(self.steep, bad, rate, _STEEP_ODDS), enough)
        self.is_proven = (
            max(self.mild, self.steep) >= enough
            and chance_of_as_many(map(astuple, self.by_kind.values())) <= _PROVEN
        )

    def observe_other(self, bad: bool, kind: str) -> None:
        if (counts := self.by_kind.get(kind)) and counts.others_of < _MOST_COUNTED:
            counts.others_bad, counts.others_of = counts.others_bad + bad, counts.others_of + 1


class RecentRequests(Struct):
    """The latest that were assigned to one variant, and the providers that they put in doubt."""

    seen: list[RequestSummary] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    # The latest to have served, and whether another ever has.
    provider: str = ""
    has_several_providers: bool = False

    @property
    def proven(self) -> list[Suspect]:
        return [it for it in self.suspects if it.is_proven]

    def fail_without(self, provider: str) -> bool:
        """Whether the others went wrong on all of the latest, or failed on most. A retry may go to
        that provider, so one that came back empty is no reason to want it back."""
        judged = [it for it in self.seen if it.failed is not None][-_LATEST:]
        bad = [it for it in judged if (it.failed or it.empty) and it.provider != provider]
        return len(bad) == _LATEST or sum(not it.empty for it in bad) >= _MANY_ERRORS

    def likely_culprit(self, signal: str) -> tuple[str, Counts] | None:
        """The provider that the latest faults on a signal point to, proven or not."""
        judged = [
            (it.provider, bad)
            for it in self.seen
            if signal in (EMPTY, FAILURE) and (bad := _is_bad(it, signal)) is not None
        ]
        if not (faults := [n for n, (_, bad) in enumerate(judged) if bad][-_LATEST_FAULTS:]):
            return None
        provider = Counter(judged[n][0] for n in faults).most_common(1)[0][0]
        during = judged[max(faults[0] - _LATEST, 0) :]
        own = [bad for name, bad in during if name == provider]
        others = [bad for name, bad in during if name != provider]
        if not (provider and others) or sum(others) * len(own) > _MUCH_LESS * sum(own) * len(
            others
        ):
            return None
        return provider, Counts(sum(own), len(own), sum(others), len(others))

    def add(self, request: RequestSummary, caution: float) -> None:
        """`caution` multiplies the evidence needed, since a busy route has more chances to err."""
        if request.provider and not request.is_pinned:
            self.has_several_providers |= self.provider not in ("", request.provider)
            self.provider = request.provider
            for signal in (EMPTY, FAILURE) if self.has_several_providers else ():
                if (bad := _is_bad(request, signal)) is not None:
                    self._weigh(request, signal, bad, caution * _SUSPECT_EVIDENCE)
        self.seen.append(request)
        del self.seen[:-_RECENT_KEPT]

    def clear(self, provider: str) -> None:
        """It is being avoided, and will be judged afresh."""
        self.suspects = [it for it in self.suspects if it.provider != provider]

    def _weigh(self, request: RequestSummary, signal: str, bad: bool, enough: float) -> None:
        own, kind = None, _kind(request)
        for suspect in self.suspects:
            if suspect.signal == signal and suspect.provider == request.provider:
                own = suspect
            elif suspect.signal == signal:
                suspect.observe_other(bad, kind)
        if not (own or bad):
            return
        others = list(islice(self._others(request, signal), _MOST_OTHERS))
        if len(others) < _FEWEST_OTHERS:
            return
        if own is None:
            own = Suspect(request.provider, signal, request.at)
            self.suspects = [*self.suspects[1 - _MOST_SUSPECTS :], own]
        own.observe(bad, kind, wilson_interval(sum(others), len(others), _Z)[1], enough)
        if own.mild == own.steep == 1 or own.total.of > _LONGEST_STRETCH:
            self.suspects.remove(own)

    def _others(self, request: RequestSummary, signal: str) -> Iterator[bool]:
        """The other providers' outcomes on its kind of request, newest first."""
        kind = request.kind.site, request.kind.size, request.streamed
        for it in reversed(self.seen):
            is_other = it.provider not in ("", request.provider) and not it.is_pinned
            is_alike = is_other and (it.kind.site, it.kind.size, it.streamed) == kind
            if is_alike and (bad := _is_bad(it, signal)) is not None:
                yield bad


def _kind(request: RequestSummary) -> str:
    return f"{request.kind.site} {request.kind.size} {request.streamed}"


def _is_bad(request: RequestSummary, signal: str) -> bool | None:
    if signal == FAILURE:
        return request.failed
    # After a failure, the answer was a retry's, and may be another provider's.
    return None if request.failed else request.empty
