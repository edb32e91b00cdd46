"""Scores a sanitizer on the labelled texts in fixtures/sanitizer/."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "fixtures" / "sanitizer"
MARK = re.compile(r"⟦(\w+):(.*?)⟧", re.DOTALL)
GROUPS = {
    "phone": "phones",
    "name": "introduced or labelled names",
    "address": "street addresses",
    "mention": "names in free text",
}
# Stand-ins hold these too, so seeing one says nothing about the original.
IN_STAND_INS = re.compile(r"street|example|com|secret|202|555|192|2001|4000|900|0+")


@dataclass
class Score:
    total: Counter = field(default_factory=Counter)
    right: Counter = field(default_factory=Counter)
    wrong: list = field(default_factory=list)

    def add(self, group, is_right, example):
        self.total[group] += 1
        self.right[group] += is_right
        if not is_right:
            self.wrong.append((group, example))

    def rate(self, group):
        return self.right[group] / self.total[group]


def read_texts(name):
    lines = (FOLDER / f"{name}.txt").read_text("utf-8").splitlines()
    return [line.replace("⏎", "\n") for line in lines if not line.startswith("# ")]


def unmarked(text):
    return MARK.sub(r"\2", text)


def parts(text):
    words = re.findall(r"[a-z]{3,}|\d{3,}|[^\W\da-z_]{2,}", text.lower())
    return Counter(word for word in words if not IN_STAND_INS.fullmatch(word))


def score(sanitizer, texts):
    """A value counts as removed only if none of its words or groups of digits is left."""
    result = Score()
    for marked in texts:
        output = sanitizer.sanitize(unmarked(marked))
        if not MARK.search(marked):
            result.add("harmless texts", output == marked, f"{marked!r} -> {output!r}")
        left_over = parts(output) - parts(MARK.sub(" ", marked))
        for kind, value in MARK.findall(marked):
            is_gone = value not in output and not parts(value) & left_over
            result.add(GROUPS.get(kind, "structured values"), is_gone, f"{value!r} in {output!r}")
    return result
