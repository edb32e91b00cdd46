"""Live requests that are safe to keep: cleaned, stored and read."""

__all__ = ["cleaner", "sample", "sampler", "sites", "storage", "throttle"]
