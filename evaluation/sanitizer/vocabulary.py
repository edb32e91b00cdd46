"""Word lists, folded to lower case without accents. They are the text files in `words/`."""

from pathlib import Path

from understudy.evaluation.sanitizer.plaintext import fold


def _entries(name: str) -> frozenset[str]:
    lines = (Path(__file__).parent / "words" / f"{name}.txt").read_text("utf-8").splitlines()
    entries = (entry for line in lines if not line.startswith("#") for entry in line.split())
    return frozenset(fold(entry).replace("_", " ") for entry in entries)


ORDINARY = _entries("ordinary")
THINGS = _entries("things")
ROLES = _entries("roles")
FAMOUS = _entries("famous")
NAMES_THAT_ARE_WORDS = _entries("names_that_are_words")
GIVEN_NAMES = _entries("given_names")
TECHNICAL = _entries("technical")
PARTICLES = _entries("particles")
FAMILY_NAMES = _entries("family_names")
PLACES = _entries("places")
