"""A system prompt of its own for a model that needs one, found on examples and tested on others."""

__all__ = ["examples", "files", "route_examples", "suite_examples", "tuner"]
