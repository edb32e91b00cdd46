"""Replays of samples on the incumbent and its candidates, which no user sees, and what judges and
people make of those pairs."""

__all__ = [
    "enrolment",
    "judging",
    "loops",
    "marks",
    "pairs",
    "replay",
    "replay_loop",
    "rounds",
    "supply",
    "trial",
    "votes",
]
