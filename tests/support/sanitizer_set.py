"""Scores a sanitizer on labelled texts, such as those in fixtures/sanitizer/."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "fixtures" / "sanitizer"
MARK = re.compile(r"⟦(\w+):(.*?)⟧", re.DOTALL)
NAMES, STRUCTURED = "Private names removed", "Structured values removed"
PUBLIC = "Prompts about well-known people or books changed"
HARMLESS = "Other harmless prompts and source code changed"
# Stand-ins hold these too, so seeing one says nothing about the original.
IN_STAND_INS = re.compile(r"street|example|com|secret|202|555|0100|192|2001|4000|900|0+|00+\d")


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


def read_sections(path):
    """The texts under each `# section: NAME` line. Those above the first are under ""."""
    parts = ["", *re.split(r"^# section: (\w+).*$", path.read_text("utf-8"), flags=re.MULTILINE)]
    sections = defaultdict(list)
    for title, body in zip(parts[::2], parts[1::2], strict=True):
        lines = (line for line in body.split("\n") if line and not line.startswith("# "))
        sections[title] += [line.replace("⏎", "\n") for line in lines]
    return sections


def read_texts(name):
    return [text for texts in read_sections(FOLDER / f"{name}.txt").values() for text in texts]


def unmarked(text):
    return MARK.sub(r"\2", text)


def parts(text):
    words = re.findall(r"[a-z]{3,}|\d{3,}|[^\W\da-z_]{2,}", text.lower())
    return Counter(word for word in words if not IN_STAND_INS.fullmatch(word))


def score(sanitizer, texts, public=()):
    """A value counts as removed only if none of its words or groups of digits is left."""
    result = Score()
    for marked in texts:
        output = sanitizer.sanitize(unmarked(marked))
        if not MARK.search(marked):
            group = PUBLIC if marked in public else HARMLESS
            result.add(group, output == marked, f"{marked!r} -> {output!r}")
        left_over = parts(output) - parts(MARK.sub(" ", marked))
        for kind, value in MARK.findall(marked):
            is_gone = value not in output and not parts(value) & left_over
            group = NAMES if kind in ("name", "mention") else STRUCTURED
            result.add(group, is_gone, f"{value!r} in {output!r}")
    return result


def score_file(sanitizer, path):
    sections = read_sections(path)
    texts = [text for each in sections.values() for text in each]
    return score(sanitizer, texts, sections["public"])
