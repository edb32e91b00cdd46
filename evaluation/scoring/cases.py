"""One case of a suite: whatever fields its author has, read the same from every kind of file, and
the templates that they fill. What a case holds is inserted as it is, never expanded again."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from typing import Any, Final

from understudy.evaluation.inputs.rows import plain_name
from understudy.policies import jsonio
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

_PLACEHOLDER = re.compile(r"\{\{ *(\w[\w .-]*?)(\?)? *\}\}")


class Missing(Enum):
    MISSING = "missing"


# Not None, which is a label of its own: "this ticket names no order".
MISSING: Final = Missing.MISSING

MAX_DEPTH = 100
# The fields that mean something to every suite.
OWN_FIELDS = (
    *("id", "tags", "answerable", "critical", "input", "messages", "request", "format"),
    *("user_turns", "tool_results"),
)
_YES_OR_NO = {
    **dict.fromkeys(("true", "yes", "y", "1", "x", "on"), True),
    **dict.fromkeys(("false", "no", "n", "0", "off"), False),
}


@dataclass(slots=True)
class Row:
    """A row of a user's file."""

    fields: JsonObject
    # Gives `file:line`. A function, since finding a line in YAML means parsing it again.
    place: Callable[[], str]
    # A spreadsheet's cells are all text, whatever they stand for.
    is_untyped: bool
    # The paths of YAML keys with nothing after them, which `fields` cannot tell from null.
    blanks: Collection[tuple[str, ...]] = field(default=(), kw_only=True)

    def get(self, path: str) -> Any:
        """The field at a dotted path. One that is left blank is as good as missing."""
        value = lookup(self.fields, _steps(path))
        if value is None and tuple(map(plain_name, _steps(path))) in self.blanks:
            return MISSING
        is_blank = not value.strip() if isinstance(value, str) else value == {}
        return MISSING if is_blank else value

    def structure(self, path: str) -> Any:
        """The same, with the JSON that a spreadsheet's cell holds decoded."""
        value = self.get(path)
        if self.is_untyped and isinstance(value, str) and (value[0] in "[{" or value == "null"):
            try:
                return jsonio.decode(value.encode())
            except ValueError:
                pass
        return value

    def items(self, path: str, separators: str = "") -> list[Any]:
        """A list, or one value standing for one. A spreadsheet's cell may hold an item a line."""
        value = self.structure(path)
        if value is MISSING or value is None:
            return []
        if not isinstance(value, str):
            return value if isinstance(value, list) else [value]
        if self.is_untyped and value.startswith(('["', "['", "[{", "[“")):
            raise self.mistake(path, 'Write the list as JSON, such as ["a", "b"]')
        separators += "\n" if self.is_untyped else ""
        parts = re.split(f"[{re.escape(separators)}]", value) if separators else [value]
        return [part.strip() for part in parts if part.strip()]

    def flag(self, path: str, default: bool) -> bool:
        value = self.get(path)
        if value is MISSING or value is None:
            return default
        if (meaning := yes_or_no(value)) is None:
            raise self.mistake(path, "Write true or false")
        return meaning

    def mistake(self, path: str, fix: str) -> ConfigError:
        value = self.get(path)
        state = "missing" if value is MISSING else "null" if value is None else f"{value!r:.80}"
        return ConfigError(f"{self.place()}: {path} is {state}. {fix}.")


@dataclass(slots=True)
class Case(Row):
    id: str
    tags: tuple[str, ...]
    answerable: bool
    critical: bool


def as_case(row: Row, default_id: str) -> Case:
    given_id = row.get("id")
    if isinstance(given_id, dict | list):
        raise row.mistake("id", "Give a short name or a number")
    return Case(
        row.fields,
        row.place,
        row.is_untyped,
        blanks=row.blanks,
        id=default_id if given_id is MISSING or given_id is None else as_text(given_id).strip(),
        tags=tuple(dict.fromkeys(filter(None, map(plain_tag, row.items("tags", ",;|"))))),
        answerable=row.flag("answerable", True),
        critical=row.flag("critical", False),
    )


def yes_or_no(value: Any) -> bool | None:
    return _YES_OR_NO.get(str(value).strip().lower())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsonio.encode(value).decode()


def plain_tag(tag: Any) -> str:
    """`Billing` in one row and `billing.` in another are one tag."""
    return unicodedata.normalize("NFKC", as_text(tag)).casefold().strip().rstrip(".")


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[str, ...]:
    return tuple(step.strip() for step in path.split("."))


def lookup(value: Any, steps: tuple[str, ...]) -> Any:
    for step in steps:
        if isinstance(value, list):
            value = {str(index): each for index, each in enumerate(value)}
        if not isinstance(value, dict):
            return MISSING
        if step in value:
            value = value[step]
        else:
            wanted = plain_name(step)
            value = next((v for key, v in value.items() if plain_name(key) == wanted), MISSING)
    return value


def fields_in(template: str) -> list[str]:
    return [placeholder[1] for placeholder in _PLACEHOLDER.finditer(template)]


def fill(template: str, case: Row, *, keep: Collection[str] = ()) -> str:
    """`{{field?}}` may be missing. The names in `keep` are left for a later step."""

    def value(placeholder: re.Match[str]) -> str:
        name, is_optional = placeholder.groups()
        if (found := case.get(name)) is not MISSING and found is not None:
            return as_text(found)
        if name in keep:
            return placeholder[0]
        if is_optional:
            return ""
        raise case.mistake(name, f"Fill it in, or write {{{{{name}?}}}} in the template")

    return _PLACEHOLDER.sub(value, template)
