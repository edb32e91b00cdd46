"""The serving port: from a caller's request, through the race and the upstreams, to its reply."""

__all__ = ["app", "catalog", "state", "upstream"]
