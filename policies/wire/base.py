"""What a wire format must provide, and the parts that the three have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from understudy.policies import jsonio
from understudy.policies.answers import ToolCall
from understudy.policies.failures import Failure
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.tools import is_free_plugin, runs_on_client, tools_in

# Given the label that names a signed block's origin (its format, or a tool call's id), says
# whether to remove the block.
IsForeign = Callable[[Any], bool]

_MEDIA_TYPES = (
    *("image_url", "input_image", "image", "input_audio", "audio", "video_url", "input_video"),
    *("file", "input_file", "document", "image_generation_call", "computer_screenshot"),
)


class WireFormat(ABC):
    """Methods named `with_` or `without_` return a copy. A caller's body is never changed.

    Request bodies are unchecked JSON. What is not shaped as expected is left for the upstream
    to refuse.
    """

    name: ClassVar[str]
    path: ClassVar[str]
    turns_key: ClassVar[str]
    # The first is the one that most models understand.
    output_limit_keys: ClassVar[tuple[str, ...]]
    # What the vendor's own API accepts, for upstreams that are not OpenRouter.
    standard_fields: ClassVar[frozenset[str]]
    # Whether a response schema's `name` and `strict` are sent.
    names_schemas: ClassVar[bool] = True
    text_part_type: ClassVar[str] = "text"
    # The vendor's own API refuses a request without these, which OpenRouter does not ask for.
    required_headers: ClassVar[tuple[tuple[bytes, bytes], ...]] = ()

    @abstractmethod
    def read_body(self, body: JsonObject, draft: Draft) -> None: ...

    @abstractmethod
    def read_event(self, event: JsonObject, draft: Draft) -> None: ...

    @abstractmethod
    def output_format(self, body: JsonObject) -> JsonObject:
        """The requested format, flat: `type`, and `schema` if there is one."""

    @abstractmethod
    def with_response_schema(self, body: JsonObject, schema: JsonObject) -> JsonObject: ...

    @abstractmethod
    def with_system_prompt(self, body: JsonObject, template: str) -> JsonObject: ...

    @abstractmethod
    def without_signed_reasoning(self, body: JsonObject, is_foreign: IsForeign) -> JsonObject: ...

    @abstractmethod
    def tool_schemas(self, body: JsonObject) -> dict[str, Any]:
        """The schema of each offered tool's arguments, by name."""

    @abstractmethod
    def own_turns(self, reply: JsonObject) -> list[JsonObject]:
        """A reply as the model wrote it. In a tool loop, signed reasoning must go back whole."""

    @abstractmethod
    def result_turns(self, results: list[tuple[ToolCall, str]]) -> list[JsonObject]: ...

    @abstractmethod
    def is_tool_result(self, turn: JsonObject) -> bool: ...

    @abstractmethod
    def error_event(self, failure: Failure) -> bytes:
        """The event that ends a broken stream so that the format's SDKs raise."""

    def is_own_ending(self, failed_event: JsonObject) -> bool:
        """Whether clients expect this very event, so that no error of ours may stand for it."""
        return False

    def error_object(self, failure: Failure) -> JsonObject:
        detail = failure.detail or {}
        # Applications branch on the upstream's own code, such as `context_length_exceeded`.
        code = detail.get("code") or failure.status
        return {"error": {**detail, "code": code, "message": failure.message}} | failure.beside

    def with_standard_turns(self, body: JsonObject) -> JsonObject:
        """Removes OpenRouter's additions from the conversation."""
        return body

    def with_usage_asked(self, body: JsonObject) -> JsonObject:
        """The same object, where the vendor's own API reports usage as it is."""
        return body

    def is_filler(self, event: JsonObject) -> bool:
        """Whether the event only keeps the connection open."""
        return event.get("type") in ("ping", "keepalive") or (
            "delta" in event and says_nothing(event["delta"], "type")
        )

    def holds_only_usage(self, event: JsonObject) -> bool:
        """Whether the event is the one that `with_usage_asked` brings."""
        return False

    def strict_schemas(self, body: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        """What strict mode will be asked to accept, each after a phrase that names it."""
        if (response := self.output_format(body)).get("type") == "json_schema":
            yield "response schema", response
        for tool in objects(body.get("tools")):
            if (function := mapping(tool.get("function")) or tool).get("strict"):
                schema = function | {"schema": function.get("parameters")}
                yield f"schema of the tool {function.get('name')}", schema

    def system_texts(self, body: JsonObject) -> list[str]:
        """The system prompt where it stands beside the turns, and not among them."""
        return [text_of(body.get(key)) for key in ("system", "instructions")]

    def system_prompt(self, body: JsonObject) -> str:
        opening, _ = split_system_turns(self.turns(body))
        return "\n".join([*self.system_texts(body), *map(text_of, opening)])

    def schema_name(self, body: JsonObject) -> str:
        output = self.output_format(body)
        return str(output.get("name") or mapping(output.get("schema")).get("title") or "")

    def question(self, system: str, text: str, media: Sequence[JsonObject] = ()) -> JsonObject:
        """A request of one turn. `media` are parts in this format."""
        content = [{"type": self.text_part_type, "text": text}, *media] if media else text
        return self.with_system_prompt(
            {self.turns_key: [{"role": "user", "content": content}]}, system
        )

    def wants_json(self, body: JsonObject) -> bool:
        return self.output_format(body).get("type") in ("json_object", "json_schema")

    def user(self, body: JsonObject) -> str | None:
        user = body.get("user")
        return str(user) if user else None

    def turns(self, body: JsonObject) -> list[JsonObject]:
        turns = body.get(self.turns_key)
        return [{"role": "user", "content": turns}] if isinstance(turns, str) else objects(turns)

    def follows_tool_result(self, body: JsonObject) -> bool:
        turns = body.get(self.turns_key)
        return isinstance(turns, list) and bool(turns) and self.is_tool_result(mapping(turns[-1]))

    def user_messages(self, body: JsonObject) -> Iterator[str]:
        return (text_of(t.get("content")) for t in self.turns(body) if t.get("role") == "user")

    def tool_loop_key(self, body: JsonObject) -> str | None:
        """What every turn of a tool loop has in common, to keep it on one model."""
        return next(self.user_messages(body), "") if body.get("tools") else None

    def output_limit(self, body: JsonObject) -> int | None:
        """The highest given, since which of two keys wins is not documented."""
        limits = [body.get(key) for key in self.output_limit_keys]
        return max((limit for limit in limits if isinstance(limit, int)), default=None)

    def with_output_limit(self, body: JsonObject, tokens: int | None) -> JsonObject:
        key = next((k for k in self.output_limit_keys if k in body), self.output_limit_keys[0])
        rest = {k: value for k, value in body.items() if k not in self.output_limit_keys}
        return rest if tokens is None else rest | {key: tokens}

    def has_media(self, body: JsonObject) -> bool:
        return self.asks_for_media(body) or bool(self.media(body))

    def asks_for_media(self, body: JsonObject) -> bool:
        return body.get("modalities") not in (None, [], ["text"])

    def media(self, body: JsonObject) -> list[JsonObject]:
        """The conversation's images, audio and files: the body's own objects, not copies."""
        return list(_media_in(self.turns(body)))

    def runs_server_tools(self, body: JsonObject) -> bool:
        plugins = objects(body.get("plugins"))
        return (
            not all(map(runs_on_client, tools_in(body)))
            or not all(is_free_plugin(each, has_media=self.has_media(body)) for each in plugins)
            or body.get("web_search_options") is not None
            or bool(body.get("mcp_servers"))
            or ":online" in str(body.get("model"))
        )


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(str(part["text"]) for part in objects(content) if part.get("text"))


def sse_event(data: JsonObject, name: bytes = b"") -> bytes:
    return (b"event: %b\n" % name if name else b"") + b"data: %b\n\n" % jsonio.encode(data)


def split_system_turns(turns: list[JsonObject]) -> tuple[list[Any], list[JsonObject]]:
    """The contents of the opening system turns, and the conversation after them."""
    is_system = [turn.get("role") in ("system", "developer") for turn in turns]
    count = [*is_system, False].index(False)
    return [turn.get("content") for turn in turns[:count]], turns[count:]


def fill_prompt(template: str, contents: list[Any]) -> str | list[JsonObject]:
    """A variant's system prompt around the caller's, keeping the caller's cache marker."""
    text = template.replace("{{system}}", "\n\n".join(filter(None, map(text_of, contents))))
    for part in (part for content in contents for part in objects(content)):
        if "cache_control" in part:
            return [{"type": "text", "text": text, "cache_control": part["cache_control"]}]
    return text


def _media_in(parts: list[JsonObject]) -> Iterator[JsonObject]:
    for part in parts:
        if part.get("type") in _MEDIA_TYPES:
            yield part
            continue
        yield from objects([part.get("audio"), *objects(part.get("images"))])
        output = part.get("output")
        yield from _media_in([*objects(part.get("content")), *objects(output), *objects([output])])


def says_nothing(delta: Any, label: str) -> bool:
    """`label` is the key that every delta has."""
    if not isinstance(delta, dict):
        return not delta
    return not any(value for key, value in delta.items() if key != label)
