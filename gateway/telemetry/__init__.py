"""Logs, metrics, PostHog and webhooks. None of them is given user text or keys."""
