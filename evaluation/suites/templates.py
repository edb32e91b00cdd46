"""Fills `{{field}}` from a case. What a case holds is inserted as it is, never expanded again."""

import re
from collections.abc import Collection

from understudy.evaluation.suites.cases import MISSING, Row, as_text

_PLACEHOLDER = re.compile(r"\{\{ *(\w[\w .-]*?)(\?)? *\}\}")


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
