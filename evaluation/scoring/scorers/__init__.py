"""The scorers of a suite. `registry` lists them."""

__all__ = ["base", "registry", "values"]
