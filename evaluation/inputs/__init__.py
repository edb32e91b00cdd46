"""The files that users bring: rows of any kind, and the logged requests among them."""

__all__ = ["logs", "requests", "rows", "shapes"]
