"""How long a variant may be silent, learned from its own answers. Slow is not broken: a hedge that
is timed too early hands the longest answers, or the whole route, to a fallback that no gate passed.

An attempt's *silence* is its longest wait for an event before it could win. For a plain request
that is its whole time. Silences must be true ones: were they known only for the attempts that
beat their hedge, each hedge time would teach a shorter one.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence

from msgspec import Struct

UNLEARNED_MS = 10_000.0
# A wait this many times as long as expected is no longer put down to chance.
OVERDUE_FACTOR = 3

_ANSWERS_TO_LEARN = 50
_WINDOW = 1000
# The latest answers that show a variant to have become slower, or a slow spell to be over.
_LATELY, _SINCE_A_SPELL = 20, 200
# Below this, scheduling noise alone would start hedges.
_FLOOR_MS = 10.0
# An answer that takes exactly the learned time must come in before its timer.
_TICK_MS = 2


class SilenceLimits(Struct, frozen=True, gc=False):
    """What the silence of a running attempt leads to."""

    hedge_after_ms: float
    # Until then the hedge's answer waits, so that a hedge can start early and take nothing.
    yield_after_ms: float
    # It stands on few answers.
    is_guess: bool = False
    # For both, while the longer of a variant's first attempts have yet to come in.
    cautious_ms: float = UNLEARNED_MS

    @property
    def stalled_after_ms(self) -> float:
        return OVERDUE_FACTOR * self.yield_after_ms


FIRST_GUESS = SilenceLimits(UNLEARNED_MS, UNLEARNED_MS, is_guess=True)

# By a variant's fingerprint, and whether the request is streamed.
HedgeTimes = dict[tuple[str, bool], SilenceLimits]


class Timing(Struct, array_like=True, gc=False):
    """What one attempt teaches."""

    route: str
    fingerprint: str
    streamed: bool
    # None for a stall.
    silence_ms: int | None
    # Those written during that silence, so none for a stream.
    output_tokens: int = 0


# As stored: None for a stall, milliseconds, or milliseconds and output tokens.
StoredTiming = float | Sequence[float] | None


class Timings:
    """A variant's recent silences."""

    def __init__(self, recent: Iterable[StoredTiming] = ()) -> None:
        self.recent = deque(recent, maxlen=_WINDOW)

    def add(self, silence_ms: float | None, output_tokens: int = 0) -> None:
        if silence_ms is not None:
            self.recent.append((silence_ms, output_tokens) if output_tokens else silence_ms)
        # An outage must not push out the answers.
        elif self.recent.count(None) < _WINDOW // 2:
            self.recent.append(None)

    def limits(self, percentile: int) -> SilenceLimits:
        answers = [
            (each, 0.0) if isinstance(each, int | float) else (each[0], each[1])
            for each in self.recent
            if each is not None
        ]
        if not answers:
            return FIRST_GUESS
        # The fewer the answers, the likelier that the next is longer than all of them.
        margin = 1 + (OVERDUE_FACTOR - 1) / len(answers) ** (2 / 3)
        if len(answers) < _ANSWERS_TO_LEARN:
            longest_ms = max(answers)[0]
            guess_ms = max(UNLEARNED_MS, margin * longest_ms)
            return SilenceLimits(guess_ms, guess_ms, True, _cautious_ms(longest_ms))
        stalls = len(self.recent) - len(answers)
        # Or stalls would be waited for until an incident's times had left the window.
        outdated_ms = OVERDUE_FACTOR * max(answers[-_SINCE_A_SPELL:])[0]
        healthy = _without_stalls([each for each in answers if each[0] <= outdated_ms])
        # Stalls are hedged in any case, so they use up the share that the percentile allows.
        hedge_ms = _at(healthy, min(99, percentile * (1 + stalls / len(healthy))))
        yield_ms = margin * _at(healthy, 99.5)
        # The window would take fifty answers to show that the variant has become slower.
        lately_ms = _at(sorted(ms for ms, _ in answers[-_LATELY:]), 75)
        if lately_ms > _at(healthy, 95):
            hedge_ms, yield_ms = max(hedge_ms, lately_ms), max(yield_ms, 2 * lately_ms)
        hedge_ms, yield_ms = max(_FLOOR_MS, hedge_ms + _TICK_MS), max(_FLOOR_MS, yield_ms)
        return SilenceLimits(hedge_ms, yield_ms, False, _cautious_ms(healthy[-1]))


def _cautious_ms(longest_ms: float) -> float:
    return max(UNLEARNED_MS, OVERDUE_FACTOR * longest_ms)


def _without_stalls(answers: list[tuple[float, float]]) -> list[float]:
    """In order. A stall may end in an answer: a rare one, later than its length explains."""
    limit_ms = OVERDUE_FACTOR * _at(sorted(ms for ms, _ in answers), 95)
    long_tokens = _at(sorted(tokens for _, tokens in answers), 95) or math.inf
    return sorted(ms for ms, tokens in answers if ms <= limit_ms * max(1, tokens / long_tokens))


def _at(ordered: list[float], percentile: float) -> float:
    return ordered[math.ceil(len(ordered) * percentile / 100) - 1]
