"""What a tool returns to the model in a conversation: scripted by the case, or computed."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, TypeAdapter, ValidationError

from understudy.evaluation.scorers.comparing import has_all
from understudy.evaluation.suites.cases import MISSING, Case
from understudy.evaluation.suites.transcript import arguments_of
from understudy.policies.answers import ToolCall
from understudy.policies.config.documents import Section


class ScriptedResult(Section):
    name: str = Field(description="The tool")
    arguments: dict[str, JsonValue] = Field({}, description="Arguments that the call must have")
    result: JsonValue = Field(None, description="What the tool returns")


def _by_name(typed: Any) -> Any:
    if isinstance(typed, dict):
        return [{"name": name, "result": result} for name, result in typed.items()]
    return typed


Script = Annotated[tuple[ScriptedResult, ...], BeforeValidator(_by_name)]
_SCRIPT: TypeAdapter[Script] = TypeAdapter(Script)


class ScriptedTools:
    """Results that fit a call are given in order, and the last of them from then on."""

    def __init__(self, case: Case, for_all_cases: Script) -> None:
        given = case.structure("tool_results")
        try:
            own = () if given is MISSING or given is None else _SCRIPT.validate_python(given)
        except ValidationError:
            raise case.mistake(
                "tool_results", "Give {TOOL: result}, or a list of {name, arguments, result}"
            ) from None
        self._scripts = (own, for_all_cases)
        self._used: set[int] = set()
        self.names = {each.name for script in self._scripts for each in script}

    def result(self, call: ToolCall) -> Any:
        """MISSING where none fits."""
        arguments = arguments_of(call)
        for script in self._scripts:
            fitting = [
                each
                for each in script
                if each.name == call.name
                and (not each.arguments or has_all(each.arguments, arguments, normalize=True))
            ]
            if fitting:
                chosen = next((each for each in fitting if id(each) not in self._used), fitting[-1])
                self._used.add(id(chosen))
                return chosen.result
        return MISSING
