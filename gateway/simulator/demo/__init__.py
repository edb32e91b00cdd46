"""`understudy demo`: the book finder's story, with real traffic and simulated models."""

__all__ = ["example_log", "searches", "stage", "story"]
