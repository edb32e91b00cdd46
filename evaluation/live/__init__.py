"""Live traffic, with no text: its counts, and the watch that raises alerts, walks rollouts and
rolls back what does harm."""

__all__ = [
    "alerts",
    "avoiding",
    "gateways",
    "intake",
    "loop",
    "observations",
    "requests",
    "rollups",
    "state",
    "watch",
]
