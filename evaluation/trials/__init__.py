"""Replays of samples on the incumbent and its candidates, which no user sees, and the judging of
those pairs."""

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
]
