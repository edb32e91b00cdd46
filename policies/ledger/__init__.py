"""Who may serve, as a state machine of values."""

__all__ = ["commands", "proposals", "settings", "standing", "state", "transitions"]
