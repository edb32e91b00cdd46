"""Builds each case's request from the application's own prompt, tools and schema."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from understudy.evaluation.scoring.cases import MISSING, Case, as_text, fields_in, fill
from understudy.evaluation.scoring.hooks import Hook, Hooks, wrong_answer
from understudy.policies import jsonio
from understudy.policies.config.documents import Section, mistake
from understudy.policies.config.fields import SchemaFileField, TextFile, TextFileField
from understudy.policies.config.params import Params, as_sent
from understudy.policies.config.services import FormatName
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire import FORMATS
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.limits import with_limits
from understudy.policies.wire.rendering import Request

_STREAMING = ("stream", "stream_options")


class RequestSettings(Section):
    format: FormatName = Field("chat", description="The wire format")
    system: str | None = Field(None, description="The system prompt, as a template")
    system_file: TextFileField | None = Field(None, description="The same, from a file")
    user: str | None = Field(None, description="The user's message. By default `{{input}}`")
    user_file: TextFileField | None = Field(None, description="The same, from a file")
    response_schema_file: SchemaFileField | None = Field(None, description="The answer's schema")
    tools_file: TextFileField | None = Field(None, description="A JSON list of tools")
    params: Params = Field({}, description="Further request fields")
    hook: Hook | None = Field(None, description="Builds the request from `case`")

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        rivals = [("system", "system_file"), ("user", "user_file")]
        for one, other in (*rivals, ("user", "hook"), ("user_file", "hook")):
            if getattr(self, one) and getattr(self, other):
                raise mistake([one], f"cannot stand beside {other}. Remove one of the two.")
        if "model" in self.params:
            raise mistake(["params", "model"], "is not a parameter. Use `models` or --model.")
        return self

    @field_validator("tools_file")
    @classmethod
    def _lists_tools(cls, file: TextFile | None) -> TextFile | None:
        if file and not _tools_in(file):
            raise ValueError(f"{file.path} should hold a JSON list of tools")
        return file

    @property
    def system_template(self) -> str | None:
        return self.system_file.text if self.system_file else self.system

    @property
    def user_template(self) -> str | None:
        return self.user_file.text if self.user_file else self.user

    @cached_property
    def tools(self) -> list[JsonObject]:
        return _tools_in(self.tools_file) if self.tools_file else []

    def case_fields(self) -> Iterator[str]:
        for template in (self.system_template, self.user_template):
            yield from fields_in(template or "")


async def build_request(settings: RequestSettings, case: Case, hooks: Hooks) -> Request:
    """The request as the application would send it, before a variant has changed anything."""
    wire, body = await _opening(settings, case, hooks)
    provider = mapping(body.get("provider")) | mapping(settings.params.get("provider"))
    own = body | as_sent(settings.params) | {"provider": provider or None}
    body = {
        key: value
        for key, value in with_limits(own, body).items()
        if value is not None and key not in _STREAMING
    }
    if settings.system_template is not None:
        body = wire.with_system_prompt(body, fill(settings.system_template, case, keep=["system"]))
    if settings.response_schema_file:
        body = wire.with_response_schema(body, settings.response_schema_file.content)
    if settings.tools:
        body["tools"] = settings.tools
    # A provider pin is for the model that the application names, or else for every model.
    return Request(wire, body, pinned_model=body.get("model"))


def user_turn(text: str) -> JsonObject:
    return {"role": "user", "content": text}


async def _opening(
    settings: RequestSettings, case: Case, hooks: Hooks
) -> tuple[WireFormat, JsonObject]:
    wire = FORMATS[settings.format]
    if isinstance(whole := case.structure("request"), dict) and _is_request(whole):
        return _own_wire(case, wire), whole
    if not settings.hook:
        return wire, {wire.turns_key: _turns(settings, case)}
    about = f"case {case.id}"
    built = await hooks.ask(settings.hook, {"case": case.fields}, about)
    if isinstance(built, str) and built.strip():
        return wire, {wire.turns_key: [user_turn(built)]}
    body = built if isinstance(built, dict) else {wire.turns_key: built}
    if not wire.turns(body):
        expected = f"a request with `{wire.turns_key}`, a list of messages, or the user's text"
        raise wrong_answer(settings.hook, about, built, expected)
    return wire, body


def _is_request(value: JsonObject) -> bool:
    return any(wire.turns(value) for wire in FORMATS.values())


def _own_wire(case: Case, default: WireFormat) -> WireFormat:
    name = case.get("format")
    wire = default if name is MISSING else FORMATS.get(as_text(name).lower())
    if not (wire and wire.turns(case.structure("request"))):
        raise case.mistake("format", f"Name the request's format: {', '.join(FORMATS)}")
    return wire


def _turns(settings: RequestSettings, case: Case) -> list[Any]:
    """The conversation so far, and then the user's message if the case has one."""
    earlier = case.items("messages")
    if not _is_conversation(earlier):
        raise case.mistake("messages", 'Give a list of {"role": ..., "content": ...}')
    template = settings.user_template or "{{input}}"
    names = fields_in(template)
    if earlier and names and all(case.get(name) is MISSING for name in names):
        return earlier
    if settings.user_template is None:
        given = case.structure("input")
        if given is MISSING or given is None:
            raise case.mistake("input", "Add it, or name the case's field as in `user: '{{text}}'`")
        if isinstance(given, list) and given and _is_conversation(given):
            return [*earlier, *given]
    return [*earlier, user_turn(fill(template, case))]


def _is_conversation(turns: list[Any]) -> bool:
    return all(isinstance(turn, dict) and ("role" in turn or "type" in turn) for turn in turns)


def _tools_in(file: TextFile) -> list[JsonObject]:
    try:
        content = jsonio.decode(file.text.encode())
    except ValueError as error:
        raise ValueError(f"{file.path} is not JSON: {error}") from None
    return objects(content.get("tools") if isinstance(content, dict) else content)
