"""An answer as it builds up, from one body or from many events."""

from typing import Any

from msgspec.structs import replace

from understudy.policies.answers import Answer, ToolCall, Usage
from understudy.policies.failures import Failure
from understudy.policies.jsonio import JsonObject, mapping, objects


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
        self.is_stream = False
        self.is_finished = False
        self.hit_output_limit = False
        self.usage: Usage | None = None
        self.failure: Failure | None = None
        self.provider = self.model = ""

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

    def add_usage(self, usage: Usage) -> None:
        """The latest stands, though it need not say again how long the input was."""
        if self.usage and not usage.input_tokens:
            usage = replace(self.usage, output_tokens=usage.output_tokens, cost_usd=usage.cost_usd)
        self.usage = usage

    def add_origin(self, reply: JsonObject) -> None:
        """Takes a body or an event, wherever in it the provider and the model are named."""
        inner = mapping(reply.get("response") or reply.get("message")) or reply
        provider = inner.get("provider")
        if routing := reply.get("openrouter_metadata") or inner.get("openrouter_metadata"):
            offered = objects(mapping(mapping(routing).get("endpoints")).get("available"))
            provider = next((it.get("provider") for it in offered if it.get("selected")), provider)
        if not provider and (error := inner.get("error")):
            provider = mapping(mapping(error).get("metadata")).get("provider_name")
        self.provider = _name(provider) or self.provider
        self.model = _name(inner.get("model")) or self.model

    def answer(self) -> Answer:
        calls, usage = self._calls.values(), self.usage
        if usage and usage.cost_usd is None and self.is_stream and not self.is_finished:
            usage = replace(usage, is_partial=True)
        return Answer(
            self.text.decode(),
            self._refusal.decode(),
            tuple([ToolCall(call_id, name, text.decode()) for call_id, name, text in calls]),
            self.has_media,
            self.hit_output_limit,
            usage,
            self.failure,
            provider=self.provider,
            model=self.model,
        )

    def _append(self, collected: bytearray, text: str) -> None:
        encoded = text.encode()
        collected += encoded
        self.size_bytes += len(encoded)


def _name(value: Any) -> str:
    """It is stored and shown unsanitized, so it may be nothing but a short line."""
    return value if type(value) is str and len(value) <= 128 and value.isprintable() else ""
