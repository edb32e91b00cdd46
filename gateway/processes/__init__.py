"""The processes of `serve`, and what passes between them."""

__all__ = ["environment", "loop", "supervisor"]
