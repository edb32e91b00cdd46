"""The web console. Other packages use only `handlers` and `context`.

A page is a method of a controller, and a template. It imports whatever brings NumPy or a schema
validator inside itself, so that an idle gateway does not load them.
"""

__all__ = ["context", "handlers"]
