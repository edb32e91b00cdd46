"""One module for each kind of value. Each takes plain text and yields findings.

Time stays linear and short because a whole text is searched only with RE2, or for a rare first
character. Other patterns start at what that finds, and repeat a bounded number of times.
"""

__all__ = ["fields", "labels", "mentions", "names", "numbers"]
