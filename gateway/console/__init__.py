"""The web console. Only `handlers` and what it imports are loaded before a page is asked for."""
