"""An answer as it builds up, from one body or from many events."""

from typing import Any

from understudy.policies.answers import Answer, ToolCall, Usage
from understudy.policies.failures import Failure


class Draft:
    def __init__(self) -> None:
        # Bytes grow in place. A list of tokens would cost fifty times the memory.
        self.text = bytearray()
        self._refusal = bytearray()
        self._calls: dict[object, tuple[str, str, bytearray]] = {}
        self.size_bytes = 0
        self.has_text = False
        self.has_media = False
        self.has_reasoning = False
        self.is_finished = False
        self.hit_output_limit = False
        self.usage: Usage | None = None
        self.failure: Failure | None = None

    @property
    def has_tool_call(self) -> bool:
        return bool(self._calls)

    @property
    def has_refusal(self) -> bool:
        return bool(self._refusal)

    @property
    def has_output(self) -> bool:
        return self.has_text or self.has_media or bool(self._calls or self._refusal)

    def add_text(self, text: str | None) -> None:
        if text:
            self._append(self.text, text)
            self.has_text = self.has_text or not text.isspace()

    def add_refusal(self, text: str | None) -> None:
        if text:
            self._append(self._refusal, text)

    def add_tool_call(
        self, slot: object, call_id: str | None, name: str | None, arguments: str | None
    ) -> None:
        """Pieces with the same `slot` belong to one call."""
        known_id, known_name, collected = self._calls.get(slot) or ("", "", bytearray())
        self._append(collected, arguments or "")
        self._calls[slot] = (
            known_id or str(call_id or ""),
            known_name or str(name or ""),
            collected,
        )

    def finish(self, *, hit_output_limit: bool = False, filtered: bool = False) -> None:
        self.is_finished = True
        self.hit_output_limit |= hit_output_limit
        if filtered and not self._refusal:
            self.add_refusal("The provider's content filter stopped this answer.")

    def add_usage(self, usage: Any, input_key: str, output_key: str) -> None:
        if not isinstance(usage, dict):
            return
        cost_usd = _amount(usage.get("cost"))
        if usage.get("is_byok"):
            # `cost` is then only OpenRouter's fee.
            provider_usd = _amount((usage.get("cost_details") or {}).get("upstream_inference_cost"))
            cost_usd = None if provider_usd is None else provider_usd + (cost_usd or 0)
        earlier_input = self.usage.input_tokens if self.usage else 0
        self.usage = Usage(
            int(_amount(usage.get(input_key)) or earlier_input),
            int(_amount(usage.get(output_key)) or 0),
            cost_usd,
        )

    def answer(self) -> Answer:
        calls = self._calls.values()
        return Answer(
            self.text.decode(),
            self._refusal.decode(),
            tuple([ToolCall(call_id, name, text.decode()) for call_id, name, text in calls]),
            self.has_media,
            self.hit_output_limit,
            self.usage,
            self.failure,
        )

    def _append(self, collected: bytearray, text: str) -> None:
        encoded = text.encode()
        collected += encoded
        self.size_bytes += len(encoded)


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 2**31 else None
