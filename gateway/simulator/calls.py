"""The record of one call, as the upstream saw it."""

from dataclasses import dataclass
from typing import Any, Literal

from understudy.policies import jsonio


@dataclass(slots=True)
class ReceivedCall:
    """Times are `time.monotonic()` seconds."""

    method: str
    path: str
    query: str
    # Names are in lower case.
    headers: dict[str, str]
    started_at: float
    raw_body: bytes = b""
    model: str | None = None
    generation_id: str | None = None
    cost_usd: float = 0
    state: Literal["open", "finished", "closed_early"] = "open"
    ended_at: float | None = None

    @property
    def body(self) -> Any:
        return jsonio.decode(self.raw_body)

    @property
    def finished(self) -> bool:
        return self.state == "finished"

    @property
    def closed_early(self) -> bool:
        """The client left before the reply ended."""
        return self.state == "closed_early"
