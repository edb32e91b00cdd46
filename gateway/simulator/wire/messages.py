"""Messages, the Anthropic format."""

from contextlib import suppress
from dataclasses import replace

from understudy.gateway.simulator.behaviour import Error
from understudy.gateway.simulator.generation import Bill, Finish, Generation, Part, PartKind
from understudy.gateway.simulator.wire.base import Writer, cost_fields, error_type_of
from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

_STOP_REASONS = {
    Finish.STOP: "end_turn",
    Finish.LENGTH: "max_tokens",
    Finish.TOOL_CALL: "tool_use",
    Finish.REFUSAL: "refusal",
}
_DELTAS = {
    PartKind.REASONING: ("thinking_delta", "thinking"),
    PartKind.TEXT: ("text_delta", "text"),
    PartKind.REFUSAL: ("text_delta", "text"),
    PartKind.TOOL_CALL: ("input_json_delta", "partial_json"),
}
_ERROR_CLASSES = {
    "authentication": "authentication_error",
    "payment_required": "billing_error",
    "permission_denied": "permission_error",
    "not_found": "not_found_error",
    "rate_limit_exceeded": "rate_limit_error",
    "provider_overloaded": "overloaded_error",
    "timeout": "timeout_error",
}


class MessagesWriter(Writer):
    def body(self, reply: Generation) -> JsonObject:
        return {
            **self._blank_message(),
            "content": [self._block(index, part) for index, part in enumerate(reply.parts)],
            "stop_reason": _STOP_REASONS[reply.finish],
            "usage": _usage(reply.usage),
        }

    def failed_body(self, error: Error, said: Generation) -> JsonObject:
        return self.error_body(error)

    def opening(self) -> list[JsonObject]:
        return [{"type": "message_start", "message": self._blank_message()}]

    def part_start(self, index: int, part: Part) -> list[JsonObject]:
        block = self._block(index, replace(part, text=""))
        return [{"type": "content_block_start", "index": index, "content_block": block}]

    def piece(self, index: int, part: Part, text: str) -> JsonObject:
        return _delta(index, *_DELTAS[part.kind], text)

    def part_end(self, index: int, part: Part) -> list[JsonObject]:
        stop = {"type": "content_block_stop", "index": index}
        if part.kind is PartKind.REASONING:
            return [_delta(index, "signature_delta", "signature", self.signature), stop]
        return [stop]

    def closing(self, reply: Generation) -> list[JsonObject]:
        delta = {"stop_reason": _STOP_REASONS[reply.finish], "stop_sequence": None}
        return [
            {"type": "message_delta", "delta": delta, "usage": _usage(reply.usage)},
            {"type": "message_stop"},
        ]

    def error_event(self, error: Error) -> JsonObject:
        return self.error_body(error)

    @staticmethod
    def error_body(error: Error) -> JsonObject:
        error_type = error_type_of(error)
        usual = "invalid_request_error" if error.status < 500 else "api_error"
        kind = _ERROR_CLASSES.get(error_type, usual)
        inner = {"type": kind, "message": error.message, "error_type": error_type}
        return {"type": "error", "error": inner}

    def frame(self, event: JsonObject) -> bytes:
        return b"event: %b\n%b" % (event["type"].encode(), super().frame(event))

    def _blank_message(self) -> JsonObject:
        return {
            "id": self.generation_id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "provider": self.provider,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def _block(self, index: int, part: Part) -> JsonObject:
        if part.kind is PartKind.REASONING:
            signature = self.signature if part.text else ""
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        if part.kind is not PartKind.TOOL_CALL:
            return {"type": "text", "text": part.text}
        block: JsonObject = {"type": "tool_use", "id": self.item_id("toolu", index)}
        block.update(name=part.tool_name, input={})
        # This format has no way to carry arguments that are cut short.
        with suppress(ValueError):
            block["input"] = jsonio.decode(part.text.encode())
        return block


def _delta(index: int, kind: str, key: str, text: str) -> JsonObject:
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: text}}


def _usage(usage: Bill) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        **cost_fields(usage, "prompt", "completions"),
    }
