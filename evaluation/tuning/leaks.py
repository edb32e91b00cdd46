"""Finds an example's text in a prompt. Such a prompt scores well by rote, and would show one user's
words in every other user's request."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

_RUN_WORDS = 6
# A shorter text counts only as a whole, and one word is as likely a label as a leak.
_LEAST_WORDS, _LEAST_CHARACTERS = 2, 10
# Chinese and Japanese have no spaces, so each character stands for a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_IDENTIFIER = re.compile(r"[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w|\b(?=\w{0,40}\d{3})\w{4,}")


def find_overlap(prompt: str, original: str, examples: Sequence[Iterable[str]]) -> str | None:
    """The words that `prompt` has from one of the examples, each given as its texts.

    What the `original` prompt had is no leak. Nor is what most examples share, which is the
    application's own wording.
    """
    words, old_words = _words(prompt), _words(original)
    runs = set(_runs(words)) - set(_runs(old_words))
    identifiers = _identifiers(prompt) - _identifiers(original)
    spaced, old_spaced = f" {' '.join(words)} ", f" {' '.join(old_words)} "
    seen_in = Counter[str]()
    for texts in examples:
        found = set[str]()
        for text in texts:
            own = _words(text)
            found |= runs.intersection(_runs(own)) | (identifiers & _identifiers(text))
            if _LEAST_WORDS <= len(own) < _RUN_WORDS and len(text) >= _LEAST_CHARACTERS:
                whole = f" {' '.join(own)} "
                found |= {whole.strip()} if whole in spaced and whole not in old_spaced else set()
        seen_in.update(found)
    return min((it for it, count in seen_in.items() if 2 * count <= len(examples)), default=None)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _runs(words: list[str]) -> Iterator[str]:
    return (" ".join(words[at : at + _RUN_WORDS]) for at in range(len(words) - _RUN_WORDS + 1))


def _identifiers(text: str) -> set[str]:
    return set(_IDENTIFIER.findall(text.casefold()))
