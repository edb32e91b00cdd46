"""The `understudy` command. Each module imports its work only when its command runs."""

__all__ = ["main"]
