"""Finds the names that no cue announces, with a token classifier that runs on this machine."""

import re
from collections.abc import Iterator

import torch  # type: ignore[import-not-found, unused-ignore]
import transformers  # type: ignore[import-not-found, unused-ignore]

from understudy.evaluation.sanitizer.text import is_spaced_letter
from understudy.policies.errors import ConfigError

_PERSON = re.compile(r"(?:[BIES]-)?(?:private_person|per|person)", re.IGNORECASE)
# Fixed windows keep time linear. They overlap so that a name is seen whole in one of them.
_WINDOW_TOKENS = 384
_OVERLAP_TOKENS = 32


class NameModel:
    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(1)  # The other cores are for serving.
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )
            self._model = transformers.AutoModelForTokenClassification.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(
                f"sample.name_model: {name!r} could not be loaded ({cause}). "
                "Give a folder or a hub id with safetensors weights, such as openai/privacy-filter."
            ) from None
        labels = self._model.config.id2label
        self._person_labels = {index for index, label in labels.items() if _PERSON.fullmatch(label)}
        if not self._person_labels:
            raise ConfigError(
                f"sample.name_model: {name!r} has no label for people, so it would find no names. "
                "Use a token classifier such as openai/privacy-filter."
            )

    def names(self, text: str) -> list[tuple[int, int]]:
        """Stretches of whole words, in order."""
        found: list[tuple[int, int]] = []
        for start, end in sorted(self._person_tokens(text)):
            if found and start <= found[-1][1] + 1:
                start = found[-1][0]
                end = max(end, found.pop()[1])
            else:
                start += text[start] == " "
                while start > 0 and is_spaced_letter(text[start - 1]):
                    start -= 1
            while end < len(text) and is_spaced_letter(text[end]):
                end += 1
            found.append((start, end))
        return found

    def _person_tokens(self, text: str) -> Iterator[tuple[int, int]]:
        windows = self._tokenizer(
            text,
            truncation=True,
            max_length=_WINDOW_TOKENS,
            stride=_OVERLAP_TOKENS,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        for tokens, offsets in zip(windows["input_ids"], windows["offset_mapping"], strict=True):
            with torch.inference_mode():
                labels = self._model(torch.tensor([tokens])).logits[0].argmax(-1).tolist()
            for label, (start, end) in zip(labels, offsets, strict=True):
                if label in self._person_labels and end > start:
                    yield start, end
