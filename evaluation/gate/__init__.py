"""The verdict on a candidate, its evidence, and the promotion that depends on it."""

__all__ = [
    "pairs",
    "promotion",
    "ranking",
    "report",
    "review",
    "scout",
    "search",
    "shortlist",
    "verdict",
]
