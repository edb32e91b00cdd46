"""Replays of samples on the incumbent and its candidates, which no user sees, and the judging of
those pairs."""

__all__ = ["enrolment", "loops", "marks", "replay_loop", "supply", "trial"]
