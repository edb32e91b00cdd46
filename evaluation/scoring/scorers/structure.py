"""Scorers for an answer's form: its JSON schema, and the tools that it calls."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jsonschema_rs
from pydantic import Field, field_validator

from understudy.evaluation.scoring.cases import MISSING, Case, Row
from understudy.evaluation.scoring.comparisons import has_all
from understudy.evaluation.scoring.scorers.base import (
    PASSED,
    ListLabelled,
    Score,
    Scorer,
    Services,
    missed,
    shown,
)
from understudy.evaluation.scoring.transcript import Transcript, arguments_of
from understudy.evaluation.scoring.validity import schema_valid, tool_calls_valid, validator_for
from understudy.policies.answers import Answer, ToolCall
from understudy.policies.config.fields import SchemaFile, SchemaFileField
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

_Wanted = tuple[str, JsonObject]


class JsonSchema(Scorer):
    schema_file: SchemaFileField | None = Field(None, description="By default, the request's own")

    @field_validator("schema_file")
    @classmethod
    def _is_usable(cls, file: SchemaFile | None) -> SchemaFile | None:
        try:
            if file:
                validator_for(file.content["schema"])
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"It is no usable schema: {str(error).splitlines()[0]}") from None
        return file

    @cached_property
    def _own_validator(self) -> jsonschema_rs.Validator | None:
        return validator_for(self.schema_file.content["schema"]) if self.schema_file else None

    async def score(self, transcript: Transcript, services: Services) -> Score:
        if transcript.document is MISSING:
            return missed("the answer is not JSON")
        wire, request = transcript.wire, transcript.request
        validator = self._own_validator
        if validator is None:
            fits = schema_valid(wire, request, Answer(transcript.answer.text))
            if fits:
                return PASSED
            if fits is None:
                raise ConfigError(
                    f"{transcript.case.place()}: the request has no usable response schema for "
                    "the json_schema scorer. Give the scorer a schema_file."
                )
            validator = validator_for(wire.output_format(request)["schema"])
        if (error := next(validator.iter_errors(transcript.document), None)) is None:
            return PASSED
        return missed(f"/{'/'.join(map(str, error.instance_path))}: {error.message:.160}")


class Tool(ListLabelled):
    normalize: bool = Field(False, description="Compare arguments as `equals` does with this key")
    only: bool = Field(True, description="A call to any other tool is a miss")

    def has_label(self, case: Case) -> bool:
        """Here null, `none` and an empty list are labels too: no tool may be called."""
        super().has_label(case)
        self._wanted(case)
        return self.label(case) is not MISSING

    async def score(self, transcript: Transcript, services: Services) -> Score:
        wanted, calls = self._wanted(transcript.case), transcript.tool_calls
        names = {name for name, _ in wanted}
        others = [call.name for call in calls if call.name not in names]
        if others and (self.only or not wanted):
            return missed(f"called {shown(others)}, expected {shown(sorted(names) or 'no tool')}")
        if unmet := self._first_unmet(wanted, calls):
            name, arguments = unmet
            made = [arguments_of(call) for call in calls if call.name == name]
            if not made:
                return missed(f"did not call {name}")
            return missed(f"expected {name} with {shown(arguments)}, got {shown(made)}")
        asked = Answer(tool_calls=tuple(calls))
        if tool_calls_valid(transcript.wire, transcript.request, asked) is False:
            return missed("a call does not fit the schema of any tool offered")
        return PASSED

    def _first_unmet(self, wanted: list[_Wanted], calls: Sequence[ToolCall]) -> _Wanted | None:
        """Each call meets one label at most, and the most exacting label chooses first."""
        unused = list(calls)
        for name, arguments in sorted(wanted, key=lambda each: -len(each[1])):
            fitting = (call for call in unused if call.name == name and self._fits(arguments, call))
            if (call := next(fitting, None)) is None:
                return name, arguments
            unused.remove(call)
        return None

    def _fits(self, arguments: JsonObject, call: ToolCall) -> bool:
        return not arguments or has_all(arguments, arguments_of(call), normalize=self.normalize)

    def _wanted(self, case: Case) -> list[_Wanted]:
        labels = self.labels(case)
        if len(labels) == 1 and str(labels[0]).strip().lower() == "none":
            return []
        return [self._one_wanted(label, case) for label in labels]

    def _one_wanted(self, label: Any, case: Case) -> _Wanted:
        call = Row(label if isinstance(label, dict) else {"name": label}, str, case.is_untyped)
        name, arguments = call.get("name"), call.structure("arguments")
        arguments = {} if arguments is MISSING or arguments is None else arguments
        has_strays = {key.lower() for key in call.fields} - {"name", "arguments"}
        if has_strays or not (isinstance(name, str) and isinstance(arguments, dict)):
            row, path = self.source(case)
            raise row.mistake(path, "Give a tool's name, {name, arguments}, or none")
        return name, arguments
