import sys

import pytest

from understudy.evaluation.sanitizer import Sanitizer
from understudy.policies.errors import ConfigError

NEEDS_EXTRA = "the `names` extra is not installed"


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "understudy.evaluation.sanitizer.name_model", raising=False)

    with pytest.raises(ConfigError, match=r"pip install '\.\[names\]'"):
        Sanitizer(name_model="openai/privacy-filter")


def test_a_folder_without_a_model_is_named(tmp_path):
    pytest.importorskip("transformers", reason=NEEDS_EXTRA)

    with pytest.raises(ConfigError, match="could not be loaded"):
        Sanitizer(name_model=str(tmp_path))


def test_the_model_finds_a_name_without_a_cue_far_into_a_text():
    pytest.importorskip("transformers", reason=NEEDS_EXTRA)
    filler = "The boiler is still cold. " * 100
    texts = [filler + "Yesterday Marta Kowalczyk came by.", "kowalczyk again"]

    assert Sanitizer(names="introduced").sanitize(texts) == texts
    assert Sanitizer(names="introduced", name_model="dslim/bert-base-NER").sanitize(texts) == [
        filler + "Yesterday Avery Ellison came by.",
        "ellison again",
    ]
