"""A reply written in each of OpenRouter's three formats."""

__all__ = ["base", "chat", "messages", "responses"]
