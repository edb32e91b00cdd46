"""What a model says and what that costs, before any wire format is chosen."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from understudy.gateway.simulator.behaviour import Behaviour, Fault
from understudy.gateway.simulator.example import example_of
from understudy.gateway.simulator.prompt import Prompt
from understudy.gateway.simulator.scenario import USUAL_PRICE, Model
from understudy.policies import jsonio

CHARS_PER_TOKEN = 4


class PartKind(Enum):
    REASONING = auto()
    TEXT = auto()
    REFUSAL = auto()
    TOOL_CALL = auto()


class Finish(Enum):
    STOP = auto()
    LENGTH = auto()
    TOOL_CALL = auto()
    REFUSAL = auto()


@dataclass(slots=True)
class Part:
    kind: PartKind
    # A tool call's text is its arguments.
    text: str
    tool_name: str = ""


@dataclass(slots=True)
class Bill:
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    prompt_usd: float
    completion_usd: float
    cost_usd: float
    byok: bool


@dataclass(slots=True)
class Generation:
    parts: list[Part]
    finish: Finish
    usage: Bill


def tokens_in(characters: int) -> int:
    return -(-characters // CHARS_PER_TOKEN)


def compose(behaviour: Behaviour, prompt: Prompt, model: Model, prompt_tokens: int) -> Generation:
    parts = _parts(behaviour, prompt)
    finishes = {PartKind.TOOL_CALL: Finish.TOOL_CALL, PartKind.REFUSAL: Finish.REFUSAL}
    finish = finishes.get(parts[-1].kind, Finish.STOP) if parts else Finish.STOP
    limit = prompt.output_limit
    if limit is not None and _length(parts) > limit * CHARS_PER_TOKEN:
        parts, finish = _first(limit * CHARS_PER_TOKEN, parts), Finish.LENGTH
    return Generation(parts, finish, usage_of(model, prompt_tokens, parts))


def usage_of(model: Model, prompt_tokens: int, parts: list[Part]) -> Bill:
    # A router lists no price, and still bills for the model that it picked.
    price = model.price or USUAL_PRICE
    rates = price.rates_at(prompt_tokens)
    completion_tokens = tokens_in(_length(parts))
    prompt_usd = prompt_tokens * rates.prompt / 1e6
    completion_usd = completion_tokens * rates.completion / 1e6
    return Bill(
        prompt_tokens=prompt_tokens,
        completion_tokens=completion_tokens,
        reasoning_tokens=tokens_in(_length([p for p in parts if p.kind is PartKind.REASONING])),
        prompt_usd=prompt_usd,
        completion_usd=completion_usd,
        cost_usd=round(prompt_usd + completion_usd + price.request_usd, 12),
        byok=model.byok,
    )


def first_half(parts: list[Part]) -> list[Part]:
    """All the reasoning and half of the answer, so that a caller has seen real output."""
    answer = _length([part for part in parts if part.kind is not PartKind.REASONING])
    return _first(_length(parts) - answer // 2, parts)


def _parts(behaviour: Behaviour, prompt: Prompt) -> list[Part]:
    if behaviour.fault is Fault.BLANK:
        return []
    if behaviour.fault is Fault.REASONING_ONLY:
        return [Part(PartKind.REASONING, behaviour.reasoning or "Let me think about this.")]
    parts = _scripted(behaviour) or [_improvised(prompt)]
    if behaviour.fault is Fault.INVALID_JSON:
        parts[-1].text = "{" + parts[-1].text[:-1].removeprefix("{").rstrip("} \n") + ","
    return [Part(PartKind.REASONING, behaviour.reasoning), *parts] if behaviour.reasoning else parts


def _scripted(behaviour: Behaviour) -> list[Part]:
    if behaviour.refusal:
        return [Part(PartKind.REFUSAL, behaviour.refusal)]
    text = behaviour.json_text or behaviour.text
    calls = [Part(PartKind.TOOL_CALL, call.arguments, call.name) for call in behaviour.tool_calls]
    return calls if text is None else [Part(PartKind.TEXT, text), *calls]


def _improvised(prompt: Prompt) -> Part:
    if tool := prompt.tool_to_call:
        arguments = example_of(tool.get("parameters") or tool.get("input_schema"))
        return Part(PartKind.TOOL_CALL, jsonio.encode(arguments).decode(), tool["name"])
    if asked := prompt.json_format:
        return Part(PartKind.TEXT, jsonio.encode(example_of(asked["schema"])).decode())
    return Part(PartKind.TEXT, f"This is a simulated answer from {prompt.model}.")


def _length(parts: list[Part]) -> int:
    return sum(len(part.text) for part in parts)


def _first(characters: int, parts: list[Part]) -> list[Part]:
    kept = []
    for part in parts:
        if characters > 0:
            kept.append(replace(part, text=part.text[:characters]))
        characters -= len(part.text)
    return kept
