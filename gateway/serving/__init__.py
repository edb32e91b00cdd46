"""The serving port: from a caller's request to its reply."""
