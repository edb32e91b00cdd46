"""Replays of samples on the incumbent and its candidates, which no user sees, and what judges and
people make of those pairs."""

__all__ = [
    "counts",
    "enrolment",
    "judging",
    "loops",
    "marks",
    "pairs",
    "placed",
    "replay",
    "replay_loop",
    "rounds",
    "supply",
    "trial",
    "votes",
]
