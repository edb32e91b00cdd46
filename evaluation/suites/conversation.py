"""Runs one case: a single call, or a conversation with tools and a user who answers back."""

from typing import Annotated, Any, Self

from msgspec import Struct
from msgspec.structs import replace
from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from understudy.evaluation.scoring.cases import MISSING, Case, as_text, fill
from understudy.evaluation.scoring.comparisons import has_all
from understudy.evaluation.scoring.hooks import Hook
from understudy.evaluation.scoring.transcript import Transcript, Turn, arguments_of
from understudy.evaluation.suites.calls import UNDER_TEST, CaseRun, CaseServices, rendered
from understudy.evaluation.suites.requests import user_turn
from understudy.policies.answers import Outcome, Requirement, ToolCall, classify
from understudy.policies.config.documents import Section, mistake
from understudy.policies.config.services import VariantSettings
from understudy.policies.errors import ConfigError
from understudy.policies.wire.rendering import Request

_DONE = "[DONE]"
_USER_PROMPT = f"""\
You play a person who is writing to an assistant. Stay in character and never act as the \
assistant. Write only the person's next message, as briefly as they would. Give facts only when \
asked, and invent none. When the person has what they came for, or has given up, write {_DONE} \
and nothing else.

The person:
"""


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


class ConversationSettings(Section):
    max_turns: int = Field(
        8, ge=1, le=200, description="Messages from the user, the first included"
    )
    max_tool_rounds: int = Field(8, ge=1, le=200, description="Rounds of tool calls in one turn")
    user: VariantSettings | None = Field(None, description="The model that plays the user")
    persona: str = Field("{{persona}}", description="Whom it plays, as a template")
    tool_results: Script = Field((), description="Scripted results for every case")
    tool_hook: Hook | None = Field(None, description="Computes a result from `name`, `arguments`")

    @model_validator(mode="after")
    def _persona_has_a_player(self) -> Self:
        if "persona" in self.model_fields_set and not self.user:
            raise mistake(["persona"], "needs a model to play it. Add `user: MODEL`.")
        return self

    def check(self, case: Case, request: Request) -> None:
        """Finds, before any call, what would stop this conversation half way."""
        if self.user and case.get("user_turns") is MISSING:
            fill(self.persona, case)
        if (turns := 1 + len(case.items("user_turns"))) > self.max_turns:
            raise case.mistake("user_turns", f"Raise conversation.max_turns to {turns} to send all")
        scripted = ScriptedTools(case, self.tool_results).names
        lacking = [name for name in request.wire.tool_schemas(request.body) if name not in scripted]
        if lacking and not self.tool_hook:
            raise ConfigError(
                f"{case.place()}: no result is given for the tool {', '.join(lacking)}. Add it to "
                "tool_results, in the case or under `conversation`, or add a tool_hook."
            )


class CaseEnding(Struct, frozen=True):
    transcript: Transcript
    # The model was still calling tools when its rounds ran out.
    is_stuck: bool = False
    # Why the simulated user could not go on, which is no fault of the model under test.
    user_error: str = ""


async def converse(
    case_run: CaseRun, settings: ConversationSettings | None, requires: Requirement | None
) -> CaseEnding:
    request, variant, wire = case_run.request, case_run.variant, case_run.request.wire
    opening = body = rendered(request, variant, case_run.resources.upstreams)
    partners = _UserAndTools(case_run, settings) if settings else None
    turns: list[Turn] = []
    while True:
        call = await case_run.call(
            UNDER_TEST, variant.upstream, wire, body, keeps_turns=bool(partners)
        )
        answer = call.answer
        outcome = classify(answer, wants_json=wire.wants_json(body), requires=requires)
        turns.append(Turn("assistant", answer.text or answer.refusal, answer.tool_calls))
        ending = CaseEnding(Transcript(case_run.case, wire, opening, turns, answer, outcome))
        if partners is None or outcome is not Outcome.OK:
            return ending
        if answer.tool_calls:
            if partners.rounds_left == 0:
                return replace(ending, is_stuck=True)
            results = await partners.run_tools(answer.tool_calls)
            turns += [Turn("tool", text) for _, text in results]
            added = wire.result_turns(results)
        elif message := await partners.next_message(turns):
            turns.append(Turn("user", message))
            added = [user_turn(message)]
        else:
            return replace(ending, user_error=partners.user_error)
        # Not rendered again, which could take the model's own signed reasoning for another's.
        body = body | {wire.turns_key: [*wire.turns(body), *call.own_turns, *added]}


class _UserAndTools:
    """The user and the tools of one conversation."""

    def __init__(self, case_run: CaseRun, settings: ConversationSettings) -> None:
        self._case_run = case_run
        self._settings = settings
        self._services = CaseServices(case_run, "the simulated user")
        self._tools = ScriptedTools(case_run.case, settings.tool_results)
        self.rounds_left = settings.max_tool_rounds
        self.user_error = ""

    async def run_tools(self, calls: tuple[ToolCall, ...]) -> list[tuple[ToolCall, str]]:
        self.rounds_left -= 1
        return [(call, as_text(await self._result(call))) for call in calls]

    async def next_message(self, turns: list[Turn]) -> str | None:
        self.rounds_left = self._settings.max_tool_rounds
        case, sent = self._case_run.case, sum(turn.role == "user" for turn in turns)
        if sent + 1 >= self._settings.max_turns:
            return None
        if self._settings.user and case.get("user_turns") is MISSING:
            return await self._simulated_message(self._settings.user, turns)
        script = case.items("user_turns")
        return as_text(script[sent]) if sent < len(script) else None

    async def _result(self, call: ToolCall) -> object:
        request, arguments = self._case_run.request, arguments_of(call)
        # A model's own mistakes go back to it, as they would in the application.
        if call.name not in request.wire.tool_schemas(request.body):
            return {"error": f"There is no tool named {call.name}."}
        if (result := self._tools.result(call)) is not MISSING:
            return result
        if not self._settings.tool_hook:
            return {"error": "Nothing matches these arguments."}
        if not isinstance(arguments, dict):
            return {"error": "The arguments are not a JSON object."}
        question = {"name": call.name, "arguments": arguments, "case": self._case_run.case.fields}
        return await self._services.ask(self._settings.tool_hook, question)

    async def _simulated_message(self, user: VariantSettings, turns: list[Turn]) -> str | None:
        """It sees what a person would, and no tool call. Its own words are the `assistant` role."""
        request = self._case_run.request
        opening = list(request.wire.user_messages(request.body))
        persona = fill(self._settings.persona, self._case_run.case)
        messages = [
            {"role": "system", "content": _USER_PROMPT + persona},
            user_turn("How can I help?"),
            {"role": "assistant", "content": "\n\n".join(opening)},
            *(
                {"role": "user" if turn.role == "assistant" else "assistant", "content": turn.text}
                for turn in turns
                if turn.role != "tool" and turn.text.strip()
            ),
        ]
        answer = await self._services.call(user.named(user.model), {"messages": messages})
        outcome = classify(answer, wants_json=False, requires=None)
        if outcome is not Outcome.OK or answer.hit_output_limit or not answer.text.strip():
            cause = answer.failure.message if answer.failure else "no whole message"
            self.user_error = f"the simulated user failed: {cause:.160}"
            return None
        return None if _DONE in answer.text else answer.text.strip()
