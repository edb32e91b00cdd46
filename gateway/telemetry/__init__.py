"""Logs, metrics, PostHog and webhooks. None of them is given user text or keys."""

__all__ = [
    "boundary",
    "buffer",
    "events",
    "flags",
    "gauges",
    "log_writer",
    "logs",
    "metrics",
    "series",
    "webhook",
]
