"""Responses. As recorded, its streams have no `event:` lines and `output_text` stays empty."""

from dataclasses import replace

from understudy.gateway.simulator.behaviour import Error
from understudy.gateway.simulator.generation import Bill, Finish, Generation, Part, PartKind
from understudy.gateway.simulator.wire.base import Writer, cost_fields, error_type_of
from understudy.policies.jsonio import JsonObject

# The name of each kind's events, and the key that holds its whole text.
_NAMES = {
    PartKind.REASONING: ("reasoning_text", "text"),
    PartKind.TEXT: ("output_text", "text"),
    PartKind.REFUSAL: ("refusal", "refusal"),
    PartKind.TOOL_CALL: ("function_call_arguments", "arguments"),
}
_ID_PREFIXES = {PartKind.REASONING: "rs", PartKind.TOOL_CALL: "fc"}


class ResponsesWriter(Writer):
    _sequence_number = -1

    def body(self, reply: Generation) -> JsonObject:
        response = self._response("completed", reply.parts)
        response.update(completed_at=self.created, usage=_usage(reply.usage))
        if self.names_its_route:
            served = {"provider": self.provider, "model": self.model, "selected": True}
            response["openrouter_metadata"] = {"endpoints": {"available": [served], "total": 1}}
        if reply.finish is Finish.LENGTH:
            response.update(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
        return response

    def failed_body(self, error: Error, said: Generation) -> JsonObject:
        return self._failed(error, said.parts)

    def opening(self) -> list[JsonObject]:
        response = self._response("in_progress", [])
        return [_event(name, response=response) for name in ("created", "in_progress")]

    def part_start(self, index: int, part: Part) -> list[JsonObject]:
        blank = replace(part, text="")
        item = {**self._item(index, blank), "status": "in_progress"}
        item.pop("encrypted_content", None)
        if part.kind is PartKind.TOOL_CALL:
            return [_event("output_item.added", output_index=index, item=item)]
        return [
            _event("output_item.added", output_index=index, item={**item, "content": []}),
            _event("content_part.added", **self._place(index, part), part=_content(blank)),
        ]

    def piece(self, index: int, part: Part, text: str) -> JsonObject:
        return self._text_event("delta", index, part, delta=text)

    def part_end(self, index: int, part: Part) -> list[JsonObject]:
        whole = self._text_event("done", index, part, **{_NAMES[part.kind][1]: part.text})
        item_done = _event("output_item.done", output_index=index, item=self._item(index, part))
        if part.kind is PartKind.TOOL_CALL:
            return [{**whole, "name": part.tool_name}, item_done]
        part_done = _event("content_part.done", **self._place(index, part), part=_content(part))
        return [whole, part_done, item_done]

    def closing(self, reply: Generation) -> list[JsonObject]:
        response = self.body(reply)
        return [_event(response["status"], response=response)]

    def error_event(self, error: Error) -> JsonObject:
        return _event("failed", response=self._failed(error, []))

    @staticmethod
    def error_body(error: Error) -> JsonObject:
        inner = {"message": error.message, "code": error.status}
        return {"error": inner, "error_type": error_type_of(error)}

    def frame(self, event: JsonObject) -> bytes:
        self._sequence_number += 1
        return super().frame({**event, "sequence_number": self._sequence_number})

    def _failed(self, error: Error, parts: list[Part]) -> JsonObject:
        usual = "invalid_prompt" if error.status == 400 else "server_error"
        code = "rate_limit_exceeded" if error.status == 429 else usual
        return {
            **self._response("failed", parts),
            "error": {"code": code, "message": error.message},
            "error_type": error_type_of(error),
        }

    def _response(self, status: str, parts: list[Part]) -> JsonObject:
        return {
            "id": self.generation_id,
            "object": "response",
            "created_at": self.created,
            "completed_at": None,
            "model": self.model,
            "status": status,
            "output": [self._item(index, part) for index, part in enumerate(parts)],
            "output_text": "",
            "error": None,
            "incomplete_details": None,
            "instructions": None,
            "metadata": {},
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "temperature": 1,
            "top_p": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "store": False,
            "usage": None,
        }

    def _item(self, index: int, part: Part) -> JsonObject:
        item: JsonObject = {"id": self._place(index, part)["item_id"], "status": "completed"}
        if part.kind is PartKind.TOOL_CALL:
            item.update(type="function_call", call_id=self.item_id("call", index))
            item.update(name=part.tool_name, arguments=part.text)
        elif part.kind is PartKind.REASONING:
            item.update(type="reasoning", summary=[], content=[_content(part)])
            item.update(encrypted_content=self.signature, format=self.reasoning_format)
        else:
            item.update(type="message", role="assistant", content=[_content(part)])
        return item

    def _place(self, index: int, part: Part) -> JsonObject:
        item_id = self.item_id(_ID_PREFIXES.get(part.kind, "msg"), index)
        content = {} if part.kind is PartKind.TOOL_CALL else {"content_index": 0}
        return {"item_id": item_id, "output_index": index, **content}

    def _text_event(self, stage: str, index: int, part: Part, /, **fields: object) -> JsonObject:
        if part.kind is PartKind.TEXT:
            fields["logprobs"] = []
        return _event(f"{_NAMES[part.kind][0]}.{stage}", **self._place(index, part), **fields)


def _event(name: str, /, **fields: object) -> JsonObject:
    return {"type": f"response.{name}", **fields}


def _content(part: Part) -> JsonObject:
    kind, key = _NAMES[part.kind]
    annotations: JsonObject = {"annotations": []} if part.kind is PartKind.TEXT else {}
    return {"type": kind, key: part.text, **annotations}


def _usage(usage: Bill) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        **cost_fields(usage, "input", "output"),
    }
