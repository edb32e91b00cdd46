"""Requests that are safe to keep, live or from a log: cleaned, stored and read."""

__all__ = [
    "cleaner",
    "importing",
    "lookup",
    "sample",
    "sampler",
    "sightings",
    "sites",
    "splitting",
    "spotter",
    "storage",
    "survey",
    "throttle",
    "traits",
    "volume",
]
