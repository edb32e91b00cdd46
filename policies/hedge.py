"""How long a variant may be silent, learned from its own answers. Slow is not broken: a hedge that
is timed too early hands the longest answers, or the whole route, to a fallback that no gate passed.

An attempt's *silence* is its longest wait for an event before it could win. For a plain request
that is its whole time. Silences must be true ones: were they known only for the attempts that
beat their hedge, each hedge time would teach a shorter one.

Each *workload* is timed apart, so that a rare long prompt is not taken for a stall.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies.jsonio import JsonObject, mapping

UNLEARNED_MS = 10_000.0
# A wait this many times as long as expected is no longer put down to chance.
OVERDUE_FACTOR = 3

_ANSWERS_TO_LEARN = 50
_WINDOW = 1000
# The latest answers that show a variant to have become slower, or a slow spell to be over.
_LATELY, _SINCE_A_SPELL = 20, 200
# Below this, scheduling noise alone would start hedges.
_FLOOR_MS = 10.0
# Where many answers take exactly the learned time, they must come in before its timer.
_TICK_MS = 2
# Fewer output tokens than this excuse no wait.
_FEW_TOKENS = 50

# The limits for a workload that has had no answer yet are kept under this one.
NEW_WORKLOAD = "new"
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SLOW_OPTIONS = ("plugins", "web_search_options", "modalities")


def workload_of(body: JsonObject, size_bytes: int, *, is_pinned: bool, is_assembled: bool) -> str:
    """What a request shows beforehand of how long it may take. Most give "".

    Sizes go by powers of four from 4 KiB. These names are stored, and there are few of them.
    """
    workload = str(size) if (size := ((size_bytes >> 12).bit_length() + 1) // 2) else ""
    thinking = mapping(body.get("reasoning") or body.get("thinking"))
    effort = body.get("reasoning_effort") or (body.get("output_config") or thinking)
    if isinstance(effort, dict):
        effort = effort.get("effort")
    if effort in _EFFORTS:
        workload += f" {effort}"
    elif thinking and thinking.get("type") != "disabled" and thinking.get("enabled") is not False:
        workload += " thinking"
    if body.get("service_tier") == "flex":
        workload += " flex"
    if any(map(body.get, _SLOW_OPTIONS)):
        workload += " options"
    if is_assembled:
        workload += " assembled"
    return workload + " pinned" if is_pinned else workload


class SilenceLimits(Struct, frozen=True, gc=False):
    """What the silence of a running attempt leads to."""

    hedge_after_ms: float
    # Until then the hedge's answer waits, so that a hedge can start early and take nothing.
    yield_after_ms: float
    # It stands on few answers.
    is_guess: bool = False
    # For both, while the longer of a variant's first attempts have yet to come in.
    cautious_ms: float = UNLEARNED_MS
    # Half of its answers take less.
    usual_ms: float = 1000

    @property
    def stalled_after_ms(self) -> float:
        return OVERDUE_FACTOR * self.yield_after_ms

    def at_least(self, wait_ms: float) -> "SilenceLimits":
        wait_ms = max(wait_ms, self.yield_after_ms)
        return replace(self, hedge_after_ms=wait_ms, yield_after_ms=wait_ms)


FIRST_GUESS = SilenceLimits(UNLEARNED_MS, UNLEARNED_MS, is_guess=True)

# A variant's fingerprint, whether the request is streamed, and its workload.
LimitsKey = tuple[str, bool, str]
HedgeTimes = dict[LimitsKey, SilenceLimits]


class Timing(Struct, array_like=True, gc=False):
    """What one attempt teaches."""

    route: str
    fingerprint: str
    streamed: bool
    # None for a stall.
    silence_ms: int | None
    # Those written in silence: all of a plain answer's, and a stream's hidden reasoning or burst.
    output_tokens: int = 0
    workload: str = ""


# As stored: None for a stall, milliseconds, or milliseconds with output tokens and the workload.
StoredTiming = float | tuple[float, int, str] | None
# Milliseconds and output tokens, oldest first.
_Answers = list[tuple[float, int]]


class Timings:
    """A variant's recent silences."""

    def __init__(self, recent: Iterable[StoredTiming] = ()) -> None:
        self.recent = deque(recent, maxlen=_WINDOW)

    def add(self, silence_ms: float | None, output_tokens: int = 0, workload: str = "") -> None:
        if silence_ms is not None:
            is_bare = not (output_tokens or workload)
            self.recent.append(silence_ms if is_bare else (silence_ms, output_tokens, workload))
        # An outage must not push out the answers.
        elif self.recent.count(None) < _WINDOW // 2:
            self.recent.append(None)

    def limits(self, percentile: int) -> dict[str, SilenceLimits]:
        """By workload."""
        every: _Answers = []
        by_workload: defaultdict[str, _Answers] = defaultdict(list)
        for each in self.recent:
            if each is not None:
                ms, tokens, workload = (each, 0, "") if isinstance(each, int | float) else each
                every.append((ms, tokens))
                by_workload[workload].append(every[-1])
        if not every:
            return {NEW_WORKLOAD: FIRST_GUESS}
        stalls_per_answer = len(self.recent) / len(every) - 1
        overall = _limits(every, percentile, stalls_per_answer)
        guess = replace(overall.at_least(UNLEARNED_MS), is_guess=True)
        limits = {NEW_WORKLOAD: guess}
        for workload, answers in by_workload.items():
            own = (
                overall
                if len(by_workload) == 1
                else _limits(answers, percentile, stalls_per_answer)
            )
            # A workload's few answers may all have been short ones.
            limits[workload] = own.at_least(guess.yield_after_ms) if own.is_guess else own
        return limits


def _limits(answers: _Answers, percentile: int, stalls_per_answer: float) -> SilenceLimits:
    # The fewer the answers, the likelier that the next is longer than all of them.
    margin = 1 + (OVERDUE_FACTOR - 1) / len(answers) ** (2 / 3)
    if len(answers) < _ANSWERS_TO_LEARN:
        times = sorted(ms for ms, _ in answers)
        guess_ms = max(UNLEARNED_MS, margin * times[-1])
        return SilenceLimits(guess_ms, guess_ms, True, _cautious_ms(times[-1]), _usual_ms(times))
    # Or stalls would be waited for until an incident's times had left the window.
    outdated_ms = OVERDUE_FACTOR * max(answers[-_SINCE_A_SPELL:])[0]
    healthy = _without_stalls([each for each in answers if each[0] <= outdated_ms])
    # Stalls are hedged in any case, so they use up the share that the percentile allows.
    stalls_per_healthy = stalls_per_answer * len(answers) / len(healthy)
    hedge_ms = _at(healthy, min(99, percentile * (1 + stalls_per_healthy)))
    yield_ms = margin * _at(healthy, 99.5)
    # The window would take fifty answers to show that the variant has become slower.
    lately_ms = _at(sorted(ms for ms, _ in answers[-_LATELY:]), 75)
    if lately_ms > _at(healthy, 95):
        hedge_ms, yield_ms = max(hedge_ms, lately_ms), max(yield_ms, 2 * lately_ms)
    if _at(healthy, 99) - hedge_ms < _TICK_MS:
        hedge_ms += _TICK_MS
    hedge_ms, yield_ms = max(_FLOOR_MS, hedge_ms), max(_FLOOR_MS, yield_ms)
    return SilenceLimits(hedge_ms, yield_ms, False, _cautious_ms(healthy[-1]), _usual_ms(healthy))


def _usual_ms(ordered: list[float]) -> float:
    return max(_FLOOR_MS, _at(ordered, 50) + _TICK_MS)


def _cautious_ms(longest_ms: float) -> float:
    return max(UNLEARNED_MS, OVERDUE_FACTOR * longest_ms)


def _without_stalls(answers: _Answers) -> list[float]:
    """In order. A stall may end in an answer: a rare one, later than its length explains."""
    limit_ms = OVERDUE_FACTOR * _at(sorted(ms for ms, _ in answers), 95)
    long_tokens = max(_FEW_TOKENS, _at(sorted(tokens for _, tokens in answers), 95))
    return sorted(ms for ms, tokens in answers if ms <= limit_ms * max(1, tokens / long_tokens))


def _at(ordered: Sequence[float], percentile: float) -> float:
    return ordered[math.ceil(len(ordered) * percentile / 100) - 1]
