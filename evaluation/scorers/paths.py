"""JMESPath into an answer, which is exact, and into a case, which forgives as labels do."""

from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from understudy.evaluation.scorers.comparing import as_number
from understudy.evaluation.suites.cases import MISSING, Case, lookup, yes_or_no

_BOOLEANS = {"true": True, "false": False}


class _CaseInterpreter(TreeInterpreter):
    def visit_field(self, node: Any, value: Any) -> Any:
        found = lookup(value, (node["value"],))
        if isinstance(found, str):
            # A spreadsheet's FALSE is text, which would count as true.
            return _BOOLEANS.get(found.lower(), found)
        return None if found is MISSING else found

    def visit_comparator(self, node: Any, value: Any) -> Any:
        sides = [self.visit(child, value) for child in node["children"]]
        numbers = [as_number(side) for side in sides]
        # A spreadsheet's 3 is text too, which would differ from `3`.
        if None not in numbers and sum(isinstance(side, str) for side in sides) == 1:
            sides = numbers
        literals = [{"type": "literal", "value": side} for side in sides]
        return super().visit_comparator(node | {"children": literals}, value)


_EXACT, _FORGIVING = TreeInterpreter(), _CaseInterpreter()


def search(expression: str, document: Any) -> Any:
    return _evaluate(_EXACT, expression, document)


def is_true_of(expression: str, case: Case) -> bool:
    own = {"id": case.id, "answerable": case.answerable, "critical": case.critical}
    found = _evaluate(_FORGIVING, expression, case.fields | own | {"tags": list(case.tags)})
    return bool(found) and yes_or_no(found) is not False


def _evaluate(interpreter: TreeInterpreter, expression: str, document: Any) -> Any:
    try:
        return interpreter.visit(_parsed(expression), document)
    except (JMESPathError, TypeError):
        return None


@lru_cache(maxsize=256)
def _parsed(expression: str) -> Any:
    return jmespath.compile(expression).parsed
