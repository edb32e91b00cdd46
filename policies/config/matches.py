"""The entries of a route's `match`: a model id, alone or with what tells a call site apart."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from understudy.policies import jsonio
from understudy.policies.config.documents import Section, mistake, one_or_many

# Some clients refuse a model id that has no slash.
ROUTE_PREFIX = "understudy/"
SYSTEM_CONTAINS, SYSTEM_HASH, TOOL, SCHEMA = "system_contains", "system_hash", "tool", "schema"

# A key of `Match`, and one of its values.
Condition = tuple[str, str]

MOST_VALUES = 8

_WITH = " with "


def plain_phrase(text: str) -> str:
    return " ".join(text.lower().split())


class Selector(NamedTuple):
    """The requests that one entry asks for."""

    model: str
    conditions: frozenset[Condition] = frozenset()

    @property
    def key(self) -> str:
        """Stored in ledgers, so it must never change."""
        if not self.conditions:
            return self.model
        return f"{self.model}{_WITH}{jsonio.encode(sorted(self.conditions)).decode()}"

    @classmethod
    def of_key(cls, key: str) -> "Selector":
        model, _, conditions = key.partition(f"{_WITH}[[")
        if not conditions:
            return cls(key.removeprefix(ROUTE_PREFIX))
        try:
            pairs = frozenset(map(tuple, jsonio.decode(f"[[{conditions}".encode())))
        except (ValueError, TypeError):
            model, pairs = key, frozenset()
        return cls(model.removeprefix(ROUTE_PREFIX), pairs)

    @property
    def rank(self) -> tuple[int, int, str]:
        """The highest that fits a request takes it. The file's order has no say, so that moving a
        route's lines moves no traffic."""
        return len(self.conditions), sum(len(value) for _, value in self.conditions), self.key

    def covers(self, other: "Selector") -> bool:
        """Whether every request that fits the other fits this one."""
        phrases = [value for kind, value in other.conditions if kind == SYSTEM_CONTAINS]
        return self.model == other.model and all(
            (kind, value) in other.conditions
            or (kind == SYSTEM_CONTAINS and any(value in each for each in phrases))
            for kind, value in self.conditions
        )

    def may_overlap(self, other: "Selector") -> bool:
        schemas = {value for kind, value in self.conditions | other.conditions if kind == SCHEMA}
        return self.model == other.model and len(schemas) < 2

    def __str__(self) -> str:
        said = " and ".join(f"{kind} {value!r}" for kind, value in sorted(self.conditions))
        return f"{self.model}{_WITH}{said}" if said else self.model


def _hash(text: str) -> str:
    if len(text) != 8 or set(text.lower()) - set("0123456789abcdef"):
        raise ValueError("It should be eight hexadecimal digits, as `understudy sites` prints them")
    return text.lower()


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
_Few = (
    Field(max_length=MOST_VALUES),
    BeforeValidator(one_or_many, json_schema_input_type=str | list[str]),
)


class Match(Section):
    model: _Text = Field(description="The model id, or a route's name, that the request asks for")
    system_contains: Annotated[tuple[_Text, ...], *_Few] = Field(
        (), description="Text in its system prompt, whatever the letter case and spacing"
    )
    system_hash: Annotated[tuple[Annotated[str, AfterValidator(_hash)], ...], *_Few] = Field(
        (), description="A sentence of its system prompt, by the hash that `sites` gives"
    )
    tool: Annotated[tuple[_Text, ...], *_Few] = Field((), description="A tool that it offers")
    schema_name: _Text | None = Field(
        None, alias=SCHEMA, description="The name of its response schema, or else the `title`"
    )

    @property
    def selector(self) -> Selector:
        conditions = [
            *((SYSTEM_CONTAINS, plain_phrase(each)) for each in self.system_contains),
            *((SYSTEM_HASH, each) for each in self.system_hash),
            *((TOOL, each) for each in self.tool),
            *([(SCHEMA, self.schema_name)] if self.schema_name else []),
        ]
        model = self.model.removeprefix(ROUTE_PREFIX) if conditions else self.model
        return Selector(model, frozenset(conditions))

    @model_validator(mode="after")
    def _fits_an_index(self) -> Self:
        if len(self.selector.key.encode()) > 2000:
            raise mistake([], "is over 2,000 bytes. Shorten its texts.")
        return self


def _entry(typed: Any, info: ValidationInfo) -> str | Match:
    if isinstance(typed, str):
        return typed
    if isinstance(typed, dict | Match):
        return Match.model_validate(typed, context=info.context)
    raise ValueError("It should be a model id, or a mapping such as {model: ID, tool: NAME}")


def _written(entry: str | Match) -> Any:
    if isinstance(entry, str):
        return entry
    return entry.model_dump(mode="json", by_alias=True, exclude_defaults=True)


_Entry = Annotated[
    str | Match,
    PlainValidator(_entry, json_schema_input_type=str | Match),
    PlainSerializer(_written, return_type=Any),
]
Matches = Annotated[
    tuple[_Entry, ...],
    BeforeValidator(lambda typed: [typed] if isinstance(typed, str | dict) else typed),
]
