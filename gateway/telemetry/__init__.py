"""Logs, metrics, PostHog and webhooks. None of them is given user text or keys."""

__all__ = ["buffer", "events", "flags", "gauges", "logs", "metrics", "webhook"]
