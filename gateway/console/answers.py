"""Two answers laid out side by side. JSON and tool arguments are indented, and each value that the
other answer does not have in the same place is marked."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from understudy.policies import jsonio
from understudy.policies.answers import Answer, answer_json
from understudy.policies.wire.conversation import Message

_MOST_DEPTH = 50
_ABSENT = object()


class LaidOut(Struct, frozen=True):
    """One text, tool call or tool result."""

    # Blank for what the model itself said.
    title: str
    # Each with whether it differs from the other side.
    pieces: list[tuple[str, bool]]
    # The other side calls no tool of this name here.
    is_other_tool: bool = False
    # Where the layout hides something, such as a fence round the JSON.
    as_written: str = ""


def as_turns(answer: Answer | None) -> list[Message]:
    if answer is None:
        return []
    notes = [answer.refusal, answer.failure.message if answer.failure else ""]
    notes.append("[An image or audio, not kept]" if answer.has_media else "")
    return [Message("assistant", "\n".join(filter(None, [answer.text, *notes])), answer.tool_calls)]


def lay_out(turns: Sequence[Message], others: Sequence[Message] | None = None) -> list[LaidOut]:
    """A part is compared with the other side's of the same title: the first with the first."""
    theirs: dict[str, list[str]] = {}
    for title, text in _parts(others or ()):
        theirs.setdefault(title, []).append(text)
    laid_out = []
    for title, text in _parts(turns):
        other = theirs[title].pop(0) if theirs.get(title) else None
        document = _document(text)
        is_other_tool = others is not None and other is None and title.startswith("Calls ")
        if document is _ABSENT:
            laid_out.append(LaidOut(title, [(text, False)], is_other_tool))
            continue
        # Against no JSON at all, every line would be marked and none would stand out.
        against = _document(other) if other else _ABSENT
        lines = _lines(document, document if against is _ABSENT else against)
        pieces = [
            ("".join(line for line, _ in run), differs)
            for differs, run in groupby(lines, key=lambda line: line[1])
        ]
        is_bare = text.strip()[0] in "[{"
        laid_out.append(LaidOut(title, pieces, is_other_tool, "" if is_bare else text))
    return laid_out


def _parts(turns: Sequence[Message]) -> Iterator[tuple[str, str]]:
    for turn in turns:
        if turn.text:
            yield {"user": "User", "tool": "Tool result"}.get(turn.role, ""), turn.text
        yield from ((f"Calls {call.name}", call.arguments) for call in turn.tool_calls)


def _document(text: str) -> Any:
    try:
        document = answer_json(text)
    except (ValueError, RecursionError):
        return _ABSENT
    is_usable = isinstance(document, dict | list)
    return document if is_usable and not jsonio.is_deeper_than([document], _MOST_DEPTH) else _ABSENT


def _lines(
    value: Any, other: Any, indent: str = "", label: str = "", end: str = ""
) -> Iterator[tuple[str, bool]]:
    if not (value and isinstance(value, dict | list)):
        # To Python, true is 1.
        differs = value != other or isinstance(value, bool) != isinstance(other, bool)
        yield f"{indent}{label}{json.dumps(value, ensure_ascii=False)}{end}\n", differs
        return
    is_alike = type(other) is type(value)
    ours, theirs = _members(value), _members(other) if is_alike else {}
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    yield f"{indent}{label}{opening}\n", not is_alike
    for number, (key, member) in enumerate(ours.items(), 1):
        name = f"{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else ""
        comma = "," if number < len(ours) else ""
        yield from _lines(member, theirs.get(key, _ABSENT), f"{indent}  ", name, comma)
    yield f"{indent}{closing}{end}\n", not is_alike


def _members(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else dict(enumerate(value))
