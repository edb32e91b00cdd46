import os

import pytest


def require(found, program):
    """Skips a test whose program is missing, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found
