"""The race between variants for one request."""
