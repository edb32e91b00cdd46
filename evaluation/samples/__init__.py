"""Requests that are safe to keep, live or from a log: cleaned, stored and read."""

__all__ = [
    "cleaner",
    "clustering",
    "importing",
    "lookup",
    "sample",
    "sampler",
    "sites",
    "splitting",
    "storage",
    "survey",
    "throttle",
    "volume",
]
