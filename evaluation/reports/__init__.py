"""Reports in words, as blocks that the terminal, Markdown and the console lay out."""

__all__ = ["blocks", "gate", "history", "ranking", "scout", "status", "suites", "tuning"]
