"""Replays of samples on the incumbent and its candidates, which no user sees."""
