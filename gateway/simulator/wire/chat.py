"""Chat completions."""

from understudy.gateway.simulator.behaviour import Error
from understudy.gateway.simulator.generation import Bill, Finish, Generation, Part, PartKind
from understudy.gateway.simulator.wire.base import Writer, cost_fields
from understudy.policies.jsonio import JsonObject

_FINISH_REASONS = {
    Finish.STOP: "stop",
    Finish.LENGTH: "length",
    Finish.TOOL_CALL: "tool_calls",
    Finish.REFUSAL: "stop",
}


class ChatWriter(Writer):
    _tool_index = -1

    def body(self, reply: Generation) -> JsonObject:
        message = self._message(reply.parts)
        choice = _choice(_FINISH_REASONS[reply.finish], message=message, logprobs=None)
        return self._envelope(
            "chat.completion", [choice], system_fingerprint=None, usage=_usage(reply.usage)
        )

    def failed_body(self, error: Error, said: Generation) -> JsonObject:
        if not said.parts:
            return self.error_body(error)
        choice = _choice("error", message=self._message(said.parts), **self.error_body(error))
        return self._envelope("chat.completion", [choice], system_fingerprint=None)

    def opening(self) -> list[JsonObject]:
        return [self._chunk()]

    def part_start(self, index: int, part: Part) -> list[JsonObject]:
        if part.kind is not PartKind.TOOL_CALL:
            return []
        self._tool_index += 1
        call = {"index": self._tool_index, **self._tool_call(index, part.tool_name, "")}
        return [self._chunk(content=None, tool_calls=[call])]

    def piece(self, index: int, part: Part, text: str) -> JsonObject:
        match part.kind:
            case PartKind.TEXT:
                return self._chunk(content=text)
            case PartKind.REFUSAL:
                return self._chunk(refusal=text)
            case PartKind.REASONING:
                return self._chunk(reasoning=text, reasoning_details=self._details(text=text))
            case PartKind.TOOL_CALL:
                call = {"index": self._tool_index, "function": {"arguments": text}}
                return self._chunk(content=None, tool_calls=[call])

    def part_end(self, index: int, part: Part) -> list[JsonObject]:
        if part.kind is not PartKind.REASONING:
            return []
        return [self._chunk(reasoning_details=self._details(signature=self.signature))]

    def closing(self, reply: Generation) -> list[JsonObject]:
        last = self._chunk(_FINISH_REASONS[reply.finish])
        return [last, {**last, "usage": _usage(reply.usage)}]

    def error_event(self, error: Error) -> JsonObject:
        return self._envelope("chat.completion.chunk", [], **self.error_body(error))

    def _envelope(self, kind: str, choices: list[JsonObject], **more: object) -> JsonObject:
        return {
            "id": self.generation_id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "provider": self.provider,
            "choices": choices,
            **more,
        }

    def _chunk(self, finish_reason: str | None = None, **delta: object) -> JsonObject:
        choice = _choice(finish_reason, delta={"content": "", "role": "assistant", **delta})
        return self._envelope("chat.completion.chunk", [choice])

    def _message(self, parts: list[Part]) -> JsonObject:
        message: JsonObject = {"role": "assistant"}
        message.update(content=None, refusal=None, reasoning=None)
        for index, part in enumerate(parts):
            if part.kind is PartKind.TOOL_CALL:
                calls = message.setdefault("tool_calls", [])
                call = self._tool_call(index, part.tool_name, part.text)
                calls.append({"index": len(calls), **call})
            elif part.kind is PartKind.REASONING:
                details = self._details(text=part.text, signature=self.signature)
                message.update(reasoning=part.text, reasoning_details=details)
            else:
                message["content" if part.kind is PartKind.TEXT else "refusal"] = part.text
        return message

    def _tool_call(self, index: int, name: str, arguments: str) -> JsonObject:
        function = {"name": name, "arguments": arguments}
        return {"id": self.item_id("call", index), "type": "function", "function": function}

    def _details(self, **fields: str) -> list[JsonObject]:
        return [{"type": "reasoning.text", **fields, "format": self.reasoning_format, "index": 0}]


def _choice(finish_reason: str | None, **content: object) -> JsonObject:
    finish = {"finish_reason": finish_reason, "native_finish_reason": finish_reason}
    return {"index": 0, **content, **finish}


def _usage(usage: Bill) -> JsonObject:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        **cost_fields(usage, "prompt", "completions"),
    }
