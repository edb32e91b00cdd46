"""What a prompt is tuned on, a suite's cases or a route's samples, and a variant's grades."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct

from understudy.evaluation.samples.sites import labelled_values
from understudy.policies.routing import Variant
from understudy.policies.wire.rendering import Request

# Three to learn from, three to choose by and three to test on.
FEWEST_EXAMPLES = 9


class TuningExample(Struct, frozen=True):
    id: str
    # As the application sends it, with the privacy limits that bind whoever reads it.
    request: Request
    # Labels and the like, which a prompt must not copy either.
    fields: Any = None

    def texts(self) -> Iterator[str]:
        # In a long text they are too short to be noticed.
        yield from labelled_values(self.request.wire.system_prompt(self.request.body))
        waiting = [self.request.body, self.fields]
        while waiting:
            value = waiting.pop()
            if isinstance(value, str | int):
                yield str(value)
            elif isinstance(value, dict | list):
                waiting.extend(value.values() if isinstance(value, dict) else value)


class Grade(Struct, frozen=True):
    example: TuningExample
    # From 0 to 1, where there is nothing to mend.
    score: float
    answer: str = ""
    feedback: str = ""


class Examples(Protocol):
    @property
    def all(self) -> Sequence[TuningExample]: ...

    async def grade(self, variant: Variant, examples: Sequence[TuningExample]) -> list[Grade]:
        """In the order given. Raises CapReached, CatalogError or ConfigError."""
