"""What a model says and what that costs, before any wire format is chosen."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from understudy.gateway.simulator.behaviour import Behaviour, Fault
from understudy.gateway.simulator.prompt import Prompt, dig
from understudy.gateway.simulator.scenario import USUAL_PRICE, Model
from understudy.policies import jsonio

CHARS_PER_TOKEN = 4


# Schemas may refer to themselves. Past this depth arrays are empty and nullable values null.
_FULL_DEPTH = 6
_MAX_DEPTH = 24
_MAX_VALUES = 5000
_FORMATS = {
    "date-time": "2026-01-01T00:00:00Z",
    "date": "2026-01-01",
    "time": "00:00:00Z",
    "email": "someone@example.com",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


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
    cached_tokens: int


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
    cached = prompt_tokens * model.cached_percent // 100
    read_price = rates.prompt if price.cache_read is None else price.cache_read
    prompt_usd = ((prompt_tokens - cached) * rates.prompt + cached * read_price) / 1e6
    completion_usd = completion_tokens * rates.completion / 1e6
    return Bill(
        prompt_tokens=prompt_tokens,
        completion_tokens=completion_tokens,
        reasoning_tokens=tokens_in(_length([p for p in parts if p.kind is PartKind.REASONING])),
        prompt_usd=prompt_usd,
        completion_usd=completion_usd,
        cost_usd=round(prompt_usd + completion_usd + price.request_usd, 12),
        byok=model.byok,
        cached_tokens=cached,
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


def example_of(schema: Any) -> Any:
    """Ignores `pattern` and string lengths. Raises ValueError if it is malformed or enormous."""
    try:
        return _Builder(schema).build(schema or {"type": "object"}, depth=0)
    except (AttributeError, LookupError, TypeError):
        raise ValueError("it is not a JSON Schema") from None


class _Builder:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._values = 0

    def build(self, schema: Any, depth: int) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or depth > _MAX_DEPTH:
            raise ValueError("it describes too large a value")
        if not isinstance(schema, dict):
            return None
        if "$ref" in schema:
            return self.build(dig(self._root, *schema["$ref"].split("/")[1:]), depth + 1)
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return schema["enum"][0]
        branches = schema.get("anyOf") or schema.get("oneOf")
        if isinstance(schema.get("type"), list):
            branches = [{**schema, "type": kind} for kind in schema["type"]]
        if branches:
            wants_null = depth > _FULL_DEPTH
            best = max(branches, key=lambda branch: (dig(branch, "type") == "null") == wants_null)
            return self.build(best, depth + 1)
        return self._of_one_type(schema, depth)

    def _of_one_type(self, schema: Any, depth: int) -> Any:
        match schema.get("type", "object" if "properties" in schema else "string"):
            case "object":
                properties = schema.get("properties", {})
                names = properties if depth <= _FULL_DEPTH else schema.get("required", ())
                return {name: self.build(properties.get(name), depth + 1) for name in names}
            case "array":
                usual = min(int(depth <= _FULL_DEPTH), schema.get("maxItems", 1))
                count = max(usual, schema.get("minItems", 0))
                return [self.build(schema.get("items", {}), depth + 1) for _ in range(count)]
            case "integer" | "number":
                return min(max(1, schema.get("minimum", 1)), schema.get("maximum", float("inf")))
            case "boolean":
                return True
            case "null":
                return None
        return _FORMATS.get(schema.get("format"), "simulated")
