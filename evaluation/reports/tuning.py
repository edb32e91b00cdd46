"""What came of tuning a prompt."""

from collections import Counter
from collections.abc import Iterator

from understudy.evaluation.reports.blocks import Block, Bullets, Heading, Line
from understudy.evaluation.tuning.tuner import Tuned
from understudy.evaluation.units import usd_text


def tuning_blocks(tuned: Tuned) -> Iterator[Block]:
    yield Heading(f"{'A' if tuned.prompt else 'No'} better prompt was found for {tuned.model}")
    yield from map(Line, _scores(tuned))
    yield Line(
        f"Proposals: {tuned.proposals:,}, from {tuned.learned_from:,} other examples. "
        f"Spent: {usd_text(tuned.spent_usd)}."
    )
    if tuned.refusals:
        yield Bullets([f"{n} refused: {why}." for why, n in Counter(tuned.refusals).items()])
    if tuned.is_at_cap:
        yield Line("It stopped at --max-cost. Raise that for a longer search.")
    elif not tuned.proposals:
        yield Line("It met no miss that the proposer may read, so there was nothing to mend.")


def _scores(tuned: Tuned) -> Iterator[str]:
    unseen = f"On {tuned.held_out:,} examples that tuning never saw"
    if tuned.before is not None and tuned.after is not None:
        yield (
            f"{unseen}, the score went from {tuned.before:.0%} to {tuned.after:.0%}: better on "
            f"{tuned.better:,} and worse on {tuned.worse:,}."
        )
    elif tuned.before is not None:
        yield f"{unseen}, the present prompt scores {tuned.before:.0%}."
