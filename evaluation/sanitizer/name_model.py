"""Finds the names that no cue announces, with a token classifier that runs on this machine."""

import re
from collections.abc import Iterator

import torch  # type: ignore[import-not-found, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]

from understudy.evaluation.sanitizer.detectors.names import is_famous
from understudy.evaluation.sanitizer.text import Detection, ValueKind, splits_word
from understudy.policies.errors import ConfigError

_PERSON = re.compile(r"(?:[BIES]-)?(?:private_person|per|person)", re.IGNORECASE)
# Fixed windows keep time linear. They overlap so that a name is seen whole in one of them.
_WINDOW_TOKENS, _OVERLAP_TOKENS = 384, 32


class NameModel:
    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(1)  # The other cores are for serving.
        try:
            self._classify = transformers.pipeline(
                "token-classification",
                name,
                device="cpu",
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True},
                aggregation_strategy="simple",
                stride=_OVERLAP_TOKENS,
            )
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(
                f"sample.name_model: {name!r} could not be loaded ({cause}). "
                "Give a folder or a hub id with safetensors weights, such as openai/privacy-filter."
            ) from None
        self._classify.tokenizer.model_max_length = _WINDOW_TOKENS
        if not any(map(_PERSON.fullmatch, self._classify.model.config.id2label.values())):
            raise ConfigError(
                f"sample.name_model: {name!r} has no label for people, so it would find no names. "
                "Use a token classifier such as openai/privacy-filter."
            )

    def find(self, text: str) -> Iterator[Detection]:
        names: list[tuple[int, int]] = []
        for entity in self._classify(text):
            if _PERSON.fullmatch(entity["entity_group"]):
                start, end = entity["start"], entity["end"]
                # The model marks pieces of words.
                if names and start <= names[-1][1] + 1:
                    start = names.pop()[0]
                while splits_word(text, start):
                    start -= 1
                while splits_word(text, end):
                    end += 1
                names.append((start, end))
        return (Detection(*it, ValueKind.NAME) for it in names if not is_famous(text[slice(*it)]))
