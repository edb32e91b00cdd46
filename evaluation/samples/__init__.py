"""Live requests that are safe to keep: cleaned, stored and read."""

__all__ = ["cleaner", "ration", "sample", "sites", "sizes", "storage"]
