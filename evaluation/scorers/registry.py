"""The scorers that a suite can name with `type`."""

from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from understudy.evaluation.scorers.answering import Abstains, Answers
from understudy.evaluation.scorers.base import Scorer
from understudy.evaluation.scorers.custom import Custom
from understudy.evaluation.scorers.identifiers import Cites, Verbatim
from understudy.evaluation.scorers.judged import Judged
from understudy.evaluation.scorers.matching import Equals, InRange, OneOf
from understudy.evaluation.scorers.measures import Measure
from understudy.evaluation.scorers.phrases import Contains, Forbids
from understudy.evaluation.scorers.ranking import Ranking
from understudy.evaluation.scorers.structure import JsonSchema, Tool
from understudy.policies.config.documents import mistake, suggestion

SCORERS: dict[str, type[Scorer]] = {
    "equals": Equals,
    "one_of": OneOf,
    "range": InRange,
    "contains": Contains,
    "forbids": Forbids,
    "json_schema": JsonSchema,
    "tool": Tool,
    "verbatim": Verbatim,
    "cites": Cites,
    "measure": Measure,
    "ranking": Ranking,
    "answers": Answers,
    "abstains": Abstains,
    "judge": Judged,
    "custom": Custom,
}


def _scorer(typed: Any, info: ValidationInfo) -> Scorer:
    """A bare type will do for a scorer that needs no other key."""
    keys = dict(typed) if isinstance(typed, dict) else {"type": typed}
    given = next((keys.pop(key) for key in keys if str(key).strip().lower() == "type"), None)
    kind = str(given).strip().lower().replace("-", "_").replace(" ", "_")
    if kind not in SCORERS:
        state = "missing" if given is None else f"{given!r:.80}"
        raise mistake(["type"], f"is {state}. {suggestion(kind, SCORERS)}")
    return SCORERS[kind].model_validate({**keys, "type": kind}, context=info.context)


AnyScorer = Annotated[Scorer, PlainValidator(_scorer)]
