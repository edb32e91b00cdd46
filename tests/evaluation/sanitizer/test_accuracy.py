"""The targets, on the labelled texts that the rules were adjusted to."""

import pytest

from tests.support.sanitizer_set import read_texts, score
from understudy.evaluation.sanitizer import Sanitizer

TARGETS = {
    "structured values": 0.99,
    "phones": 0.90,
    "introduced or labelled names": 0.95,
    "street addresses": 0.85,
    "harmless texts": 0.99,
}


@pytest.fixture(scope="module")
def result():
    texts = read_texts("tuning") + read_texts("free_text")
    assert len(set(texts)) >= 300
    return score(Sanitizer(), texts)


@pytest.mark.parametrize("group", TARGETS)
def test_target(result, group):
    assert result.rate(group) >= TARGETS[group], [each for each in result.wrong if each[0] == group]


def test_a_value_that_is_only_partly_removed_counts_as_missed():
    class FirstNamesOnly:
        def sanitize(self, text):
            return text.replace("Ada", "Avery")

    result = score(FirstNamesOnly(), ["I'm ⟦name:Ada Okafor⟧", "Ada Lovelace"])

    assert result.rate("introduced or labelled names") == result.rate("harmless texts") == 0
