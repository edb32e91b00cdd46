"""An answer as it builds up, from one body or from many events."""

import re
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from understudy.policies import jsonio
from understudy.policies.answers import (
    THINKING_TAGS,
    Answer,
    ToolCall,
    Usage,
    opens_plainly,
    readable,
)
from understudy.policies.failures import Failure, broken, timed_out
from understudy.policies.jsonio import JsonObject, mapping, objects

# Why an answer ended, in the words of the three formats and of the providers behind them.
_USUAL = {"stop", "end_turn", "completed", "tool_calls", "tool_use"}
_AT_LIMIT = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "refusal", "safety", "sensitive", "prohibited_content"}
_MALFORMED = {"malformed_function_call", "schema_enforcement_failed"}
_STEPS = {"pause_turn", "compaction", "server_timeout"}
_BROKEN_OFF = {"error", "failed", "abort", "aborted", "cancelled", "insufficient_system_resource"}

_TOKEN = re.compile(r"[A-Za-z0-9_-]{1,80}")
_TAGS = (*THINKING_TAGS, *THINKING_TAGS.values())
_LONGEST_TAG = max(map(len, _TAGS))


@dataclass(slots=True)
class _Call:
    position: int
    id: str
    name: str
    arguments: bytearray
    takes_json: bool


class Draft:
    def __init__(self, *, follows_tool_result: bool = False) -> None:
        self._follows_tool_result = follows_tool_result
        # Bytes grow in place. A list of tokens would cost fifty times the memory.
        self.text = bytearray()
        # Until there is text to read: the end of what came, and the tag that would end a thought.
        self._unread = ""
        self._closing_tag = ""
        self._refusal = bytearray()
        self._calls: list[_Call] = []
        self._call_at: dict[object, _Call] = {}
        self.is_malformed = False
        self.is_step = False
        self.size_bytes = 0
        self.has_text = False
        self.has_media = False
        self.has_reasoning = False
        self._reasoning_chars = 0
        self.is_stream = False
        self.is_finished = False
        self.hit_output_limit = False
        self.usage: Usage | None = None
        self.failure: Failure | None = None
        self.provider = self.model = self.generation_id = self.finish_reason = ""

    @property
    def has_tool_call(self) -> bool:
        return bool(self._calls)

    @property
    def has_refusal(self) -> bool:
        return bool(self._refusal)

    @property
    def sent_bytes(self) -> int:
        """Of its answer, and of the reasoning that it showed."""
        return self.size_bytes + self._reasoning_chars

    @property
    def has_output(self) -> bool:
        return self.has_text or self.has_media or bool(self._calls or self._refusal)

    def add_text(self, text: str | None) -> None:
        if text:
            self._append(self.text, text)
            if not self.has_text:
                self._look_for_text(text)

    def add_reasoning(self, sent: object) -> None:
        if sent:
            self.has_reasoning = True
            self._reasoning_chars += len(sent) if isinstance(sent, str) else 0

    def add_refusal(self, text: str | None) -> None:
        if text:
            self._append(self._refusal, text)

    def add_tool_call(
        self,
        slot: object,
        call_id: str | None,
        name: str | None,
        arguments: Any,
        *,
        takes_json: bool = True,
        is_whole: bool = False,
    ) -> int:
        """Gives the call's position. Pieces with the same `slot` belong to one call, until one
        brings a name and a new id: some servers give parallel calls no index, or all the same."""
        call = self._call_at.get((slot, call_id)) or self._call_at.get(slot)
        if call is None or (name and _begins_another(call, slot, call_id)):
            call = _Call(len(self._calls), "", "", bytearray(), takes_json)
            self._calls.append(call)
        if call_id and not call.id:
            call.id, self._call_at[slot, call_id] = str(call_id), call
        call.name = call.name or str(name or "")
        self._call_at[slot] = call
        if arguments:
            if is_whole:
                self.size_bytes -= len(call.arguments)
                call.arguments.clear()
            text = arguments if isinstance(arguments, str) else jsonio.encode(arguments).decode()
            self._append(call.arguments, text)
        return call.position

    def has_tool_call_at(self, slot: object) -> bool:
        return slot in self._call_at

    def finish(self, *reasons: object) -> None:
        """Takes the format's reason and the provider's own, which a plain `stop` can hide."""
        self.is_finished = True
        for given in reasons:
            if not self.finish_reason or self.finish_reason == "incomplete":
                self.finish_reason = as_token(given) or self.finish_reason
            if not isinstance(given, str) or (reason := given.lower()) in _USUAL:
                continue
            self.hit_output_limit |= reason in _AT_LIMIT
            self.is_malformed |= reason in _MALFORMED
            self.is_step |= reason in _STEPS
            if reason in _FILTERED and not self._refusal:
                self.add_refusal("The provider's content filter stopped this answer.")
            elif reason in _BROKEN_OFF or reason == "timeout" or reason.endswith("_error"):
                fail = timed_out if "timeout" in reason else broken
                self.failure = self.failure or fail(f"The provider broke off with {reason:.40}")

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
        self.generation_id = self.generation_id or as_token(inner.get("id"))

    def answer(self) -> Answer:
        calls, was_cut = self._calls, self.hit_output_limit
        has_bad_call = bool(calls) and not all(_is_usable(call, was_cut) for call in calls)
        said_nothing = not (self.has_output or self.is_step or self.failure)
        usage = self.usage
        if usage and usage.cost_usd is None and self.is_stream and not self.is_finished:
            usage = replace(usage, is_partial=True)
        return Answer(
            self.text.decode(),
            self._refusal.decode(),
            tuple([ToolCall(call.id, call.name, call.arguments.decode()) for call in calls]),
            self.has_media,
            was_cut,
            usage,
            self.failure,
            is_malformed=self.is_malformed or has_bad_call,
            is_step=self.is_step,
            is_silent_turn=self._follows_tool_result and said_nothing and not was_cut,
            provider=self.provider,
            model=self.model,
        )

    def _look_for_text(self, piece: str) -> None:
        """`readable`, a piece at a time, so that a long thought is not searched over and over."""
        unread = self._unread + piece
        if not self._closing_tag and opens_plainly(unread):
            self.has_text = True
            return
        while True:
            if self._closing_tag:
                _, closed, after = unread.partition(self._closing_tag)
                if not closed:
                    self._unread = unread[-_LONGEST_TAG:]
                    return
                unread = after
            unread = unread.lstrip()
            opening = next((tag for tag in THINKING_TAGS if unread.startswith(tag)), None)
            self._closing_tag = THINKING_TAGS[opening] if opening else ""
            if not opening:
                break
            self.has_reasoning = True
        rest = readable(unread)
        self.has_text = bool(rest) and not any(tag.startswith(rest) for tag in _TAGS)
        self._unread = "" if self.has_text else rest

    def _append(self, collected: bytearray, text: str) -> None:
        encoded = text.encode()
        collected += encoded
        self.size_bytes += len(encoded)


def as_token(value: Any) -> str:
    """An id or a reason of the upstream's. It is logged and stored, so it may hold no prose."""
    return value if type(value) is str and _TOKEN.fullmatch(value) else ""


def _name(value: Any) -> str:
    """It is stored and shown unsanitized, so it may be nothing but a short line."""
    return value if type(value) is str and len(value) <= 128 and value.isprintable() else ""


def _begins_another(call: _Call, slot: object, call_id: str | None) -> bool:
    if call.id:
        return bool(call_id) and str(call_id) != call.id
    return slot is None and bool(call.name)


def _is_usable(call: _Call, was_cut: bool) -> bool:
    if not call.takes_json:
        return True
    if not call.arguments.strip():
        # A tool that takes no arguments may be sent none.
        return not was_cut
    try:
        jsonio.decode(bytes(call.arguments))
    except ValueError:
        return False
    return True
