"""The ledger in the store: the one truth about who serves, and its history."""

__all__ = ["moves", "storage"]
