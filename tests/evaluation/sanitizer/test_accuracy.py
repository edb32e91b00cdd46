"""The targets, on the labelled texts that the rules were adjusted to."""

import pytest

from tests.support.sanitizer_set import (
    FOLDER,
    HARMLESS,
    NAMES,
    PUBLIC,
    STRUCTURED,
    score,
    score_file,
)
from understudy.evaluation.sanitizer import Sanitizer


@pytest.mark.parametrize(
    ("names", "file", "targets"),
    [
        ("remove", "everyday", {NAMES: 0.92, STRUCTURED: 0.99, PUBLIC: 0.8, HARMLESS: 0.96}),
        ("remove", "hard", {NAMES: 0.92, STRUCTURED: 0.95, PUBLIC: 0.75, HARMLESS: 0.94}),
        ("introduced", "tuning", {NAMES: 0.98, STRUCTURED: 0.99, HARMLESS: 0.99}),
    ],
)
def test_targets(names, file, targets):
    result = score_file(Sanitizer(names=names), FOLDER / f"{file}.txt")

    missed = [group for group, least in targets.items() if result.rate(group) < least]
    assert not missed, [each for each in result.wrong if each[0] in missed]


def test_a_value_that_is_only_partly_removed_counts_as_missed():
    class FirstNamesOnly:
        def sanitize(self, text):
            return text.replace("Ada", "Avery")

    result = score(FirstNamesOnly(), ["I'm ⟦name:Ada Okafor⟧", "Ada Lovelace"])

    assert result.rate(NAMES) == result.rate(HARMLESS) == 0
