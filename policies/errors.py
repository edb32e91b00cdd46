"""The one error that a user, and not a maintainer, has to act on."""

import re

# The second is how an alert ends.
_IN_A_TERMINAL = re.compile(
    r" ?In a terminal: `understudy [^`]*`\.| (?:Next|To undo it): `understudy .*"
)


class ConfigError(Exception):
    """Bad configuration or usage. The message gives the place, the value and the next step."""


def in_a_terminal(arguments: str) -> str:
    """The sentence that ends a piece of advice with its command. A page has a button instead."""
    return f"In a terminal: `understudy {arguments}`."


def without_commands(advice: str) -> str:
    return _IN_A_TERMINAL.sub("", advice)
