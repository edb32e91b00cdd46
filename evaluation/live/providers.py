"""Finds a provider that is much worse than its model's others, on empty answers or on failures.

OpenRouter does not choose providers at random: some cannot take tools, or a long prompt. So a
provider is only ever compared with the others on the same kind of request. A CUSUM against their
recent rate finds the stretch under suspicion. An exact test on that stretch alone then shows that
the others were sound at the same time.

A call that hangs before its first event names no provider, nor do some errors. They are put down to
one that has stopped answering, if the others still answer and they have taken over its share.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from statistics import fmean

from msgspec import Struct, field
from msgspec.structs import astuple

from understudy.evaluation.live.causes import RequestSummary
from understudy.evaluation.live.history import EMPTY, FAILURE, LATENCY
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
_MUCH_LESS = 0.5
_LATEST_FAULTS = 20
# A provider's share is that of about this many requests.
_SHARE_MEMORY = 100
_FEWEST_TURNS = 4
_LIKELY_ABSENT, _ABSENT_EVIDENCE = 10.0, 100_000.0
_DID = {EMPTY: "was empty on", FAILURE: "failed or hung on"}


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

    @property
    def finding(self) -> str:
        counts = self.total
        return (
            f"{_DID[self.signal]} {counts.bad} of its last {counts.of} requests, and the others "
            f"on {counts.others_bad} of {counts.others_of}"
        )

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


class Absence(Struct):
    """What has happened since a provider last answered, on the kinds of request that it takes."""

    provider: str
    since: float = 0
    kinds: list[str] = field(default_factory=list)
    # Until then, fading: requests, its answers, and failures with no provider named.
    before: float = 0
    served_before: float = 0
    failed_before: float = 0
    # Since then.
    answered: int = 0
    failed: int = 0
    # How often an answer was followed by a failure. An outage of them all is one run.
    turns: int = 0
    was_answered: bool = False
    is_proven: bool = False

    @property
    def finding(self) -> str:
        return (
            f"served {self.served_before / self.before:.0%} of requests and has stopped answering, "
            f"while {self.failed} of the last {self.failed + self.answered} failed or hung with no "
            "provider named"
        )

    def note_answer(self, kind: str, at: float) -> None:
        passed = self.answered + self.failed + 1
        fade = (1 - 1 / _SHARE_MEMORY) ** passed
        self.before = self.before * fade + passed
        self.served_before = self.served_before * fade + 1
        self.failed_before = self.failed_before * fade + self.failed
        self.kinds = [*(it for it in self.kinds[1 - _MOST_SUSPECTS :] if it != kind), kind]
        self.restart(at)

    def note_other(self, request: RequestSummary, enough: float) -> None:
        if request.provider:
            self.answered += 1
            self.was_answered = True
        elif request.at > self.since:
            self.failed += 1
            self.turns, self.was_answered = self.turns + self.was_answered, False
        self.is_proven = self.explains_failures(enough, _FEWEST_TURNS)

    def restart(self, at: float) -> None:
        self.since, self.is_proven = at, False
        self.answered = self.failed = self.turns = 0

    def explains_failures(self, evidence: float, fewest: int) -> bool:
        if self.turns < fewest:
            return False
        least, most = wilson_interval(self.served_before, self.before, _Z)
        low, high = wilson_interval(self.failed, self.failed + self.answered, _Z)
        usual = self.failed_before / self.before
        is_its_share = usual + least / 3 < low < usual + most and high > least / 2
        return is_its_share and (1 - least) ** self.answered * evidence <= 1


Culprit = Suspect | Absence


class RecentRequests(Struct):
    """The latest that were assigned to one variant, and the providers that they put in doubt."""

    seen: list[RequestSummary] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    # The latest to have served, and whether another ever has.
    provider: str = ""
    has_several_providers: bool = False
    # By provider, the latest to have answered last.
    absences: dict[str, Absence] = field(default_factory=dict)
    avoided_since: dict[str, float] = field(default_factory=dict)

    @property
    def proven(self) -> list[Culprit]:
        every: list[Culprit] = [*self.suspects, *self.absences.values()]
        return [it for it in every if it.is_proven]

    def fail_without(self, provider: str) -> bool:
        """Whether the others went wrong on all of the latest, or failed on most. A retry may go to
        that provider, so one that came back empty is no reason to want it back."""
        since = self.avoided_since.get(provider, math.inf)
        judged = [it for it in self.seen if it.failed is not None and it.at > since][-_LATEST:]
        bad = [it for it in judged if (it.failed or it.empty) and it.provider != provider]
        return len(bad) == _LATEST or sum(not it.empty for it in bad) >= _MANY_ERRORS

    def likely_culprits(self, check: str) -> list[Culprit]:
        """The providers that the latest faults on one of the guard's checks point to."""
        if not (signal := {EMPTY: EMPTY, FAILURE: FAILURE, LATENCY: FAILURE}.get(check)):
            return []
        absences = self.absences.values() if signal == FAILURE else ()
        found: list[Culprit] = [it for it in absences if it.explains_failures(_LIKELY_ABSENT, 1)]
        judged = [
            (it.provider, bad) for it in self.seen if (bad := _is_bad(it, signal)) is not None
        ]
        if not (faults := [n for n, (_, bad) in enumerate(judged) if bad][-_LATEST_FAULTS:]):
            return found
        provider = Counter(judged[n][0] for n in faults).most_common(1)[0][0]
        during = judged[max(faults[0] - _LATEST, 0) :]
        own = [bad for name, bad in during if name == provider]
        others = [bad for name, bad in during if name != provider]
        if provider and others and sum(own) > 2 and fmean(others) <= _MUCH_LESS * fmean(own):
            counts = Counts(sum(own), len(own), sum(others), len(others))
            found.append(Suspect(provider, signal, since=0, by_kind={"": counts}))
        return found

    def add(self, request: RequestSummary, caution: float) -> None:
        """`caution` multiplies the evidence needed, since a busy route has more chances to err."""
        if not request.is_pinned:
            self._note_absences(request, caution * _ABSENT_EVIDENCE)
        if request.provider and not request.is_pinned:
            self.has_several_providers |= self.provider not in ("", request.provider)
            self.provider = request.provider
            for signal in (EMPTY, FAILURE) if self.has_several_providers else ():
                if (bad := _is_bad(request, signal)) is not None:
                    self._weigh(request, signal, bad, caution * _SUSPECT_EVIDENCE)
        self.seen.append(request)
        del self.seen[:-_RECENT_KEPT]

    def follow(self, avoided: Collection[str], now: float) -> None:
        """Those that are being avoided will be judged afresh."""
        self.avoided_since = {it: min(self.avoided_since.get(it, now), now) for it in avoided}
        self.suspects = [it for it in self.suspects if it.provider not in avoided]
        for absence in self.absences.values():
            if absence.provider in avoided and (absence.answered or absence.failed):
                absence.restart(now)

    def _note_absences(self, request: RequestSummary, enough: float) -> None:
        provider, kind = request.provider, _kind(request)
        if not (provider or request.failed):
            return
        # OpenRouter keeps a conversation on one provider, so only its first turn is a choice.
        for absence in [] if request.is_follow_up else list(self.absences.values()):
            if absence.provider != provider and kind in absence.kinds:
                absence.note_other(request, enough)
                if absence.answered > _MOST_COUNTED:
                    del self.absences[absence.provider]
        if provider:
            self.absences[provider] = self.absences.pop(provider, Absence(provider))
            self.absences[provider].note_answer(kind, request.at)
            if len(self.absences) > _MOST_SUSPECTS:
                del self.absences[next(iter(self.absences))]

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
