"""Values and rules. Nothing here opens a socket or reads a clock, and only `config` reads files."""

__all__ = [
    "answers",
    "config",
    "costs",
    "entrants",
    "errors",
    "failures",
    "hedge",
    "jsonio",
    "learning",
    "ledger",
    "live_route",
    "matching",
    "race",
    "rescue",
    "routing",
    "wire",
]
