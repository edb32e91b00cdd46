"""The one error that a user, and not a maintainer, has to act on."""


class ConfigError(Exception):
    """Bad configuration or usage. The message gives the place, the value and the next step."""
