"""Who may serve, as a state machine of values."""

__all__ = ["avoidance", "commands", "proposals", "settings", "standing", "state", "transitions"]
