"""The policy's schema, and the reading of the YAML files that users write."""

__all__ = [
    "documents",
    "fields",
    "matches",
    "params",
    "policy",
    "rollouts",
    "route",
    "services",
    "trials",
]
