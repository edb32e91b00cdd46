"""The database that gateways, evaluators and commands share."""

__all__ = ["database", "leases", "loop", "tables"]
