"""Chinese, Japanese and Korean names, which no capital and often no space sets apart."""

import re
from collections.abc import Iterator

from understudy.evaluation.sanitizer import lexicon as lex
from understudy.evaluation.sanitizer.detectors.names import Cue, Mention, read_name
from understudy.evaluation.sanitizer.text import Detection, ValueKind

_INTRODUCED = re.compile(
    r"我叫|我的名字[是叫]|名前は|이름은 ?"
    r"|(?<![\u3400-\u9fff\u30a1-\u30fc])([\u3400-\u9fff\u30a1-\u30fc]{1,8}+)と(?:申し|いい)ます"
)
_RUN = re.compile(
    r"[\u3400-\u9fff]{2,}+|(?<![\uac00-\ud7af])[\uac00-\ud7af]{3,}+|[\u3400-\u9fff]さ"
)
_ADDRESSED = re.compile("[给和跟找叫诉系是知请让复说醒问人事户友天:、]")
_AFTER = re.compile(r"[写发说改代订请的打在是要和已今明昨下,.:、。\s]|\Z")
_HONORIFIC = re.compile(
    r" ?(?:先生|女士|小姐|经理|老师|医生|师傅|总|さん|様|さま|くん|ちゃん|[部課]長|님|씨|고객|대리"
    r"|です|선생|[과부팀]장)"
)
_NOT_A_NAME = re.compile("[一是皆客奥神仕同模多者的了们個个]")


def find(text: str, *, only_introduced: bool) -> Iterator[Detection]:
    for cue in _INTRODUCED.finditer(text):
        if cue[1]:
            yield Detection(*cue.span(1), ValueKind.NAME)
        elif found := read_name(text, cue.end(), Cue.CLEAR):
            yield found
    for run in () if only_introduced else _RUN.finditer(text):
        # Korean puts a space before each word.
        for at in range(run.start(), run.start() + 1 if run[0] >= "\uac00" else run.end()):
            if end := _end_of_name(text, at, run):
                yield Mention(at, end, ValueKind.NAME)


def _end_of_name(text: str, at: int, run: re.Match[str]) -> int | None:
    """A family name, and then a given name or an honorific."""
    if at == run.start() and 1 < len(run[0]) < 5 and text.startswith(("さん", "様"), run.end()):
        return None if _NOT_A_NAME.search(run[0]) else run.end()
    for middle in range(min(at + 3, run.end()), at, -1):
        if not (family := lex.traits(text[at:middle])) & lex.FAMILY:
            continue
        if _HONORIFIC.match(text, middle) and (family & lex.USUAL_FAMILY or middle > at + 1):
            return middle
        is_addressed = at == run.start() or _ADDRESSED.match(text, at - 1)
        for end in range(min(middle + 2, run.end()), middle, -1):
            is_set_off = is_addressed and _AFTER.match(text, end) and text[at] < "\uac00"
            is_given = lex.traits(text[middle:end]) & lex.GIVEN
            is_inside = end - at == 3 and at > run.start()
            is_name = (is_given and (end - at > 2 or is_set_off)) or (is_inside and is_set_off)
            if is_name and not _NOT_A_NAME.search(text, at, end):
                return end
    return None
