"""Who runs a request's tools. What the server runs would act and be billed again in a replay, so
a kind that is not known here is taken for the server's."""

import re

from understudy.policies.jsonio import JsonObject, mapping, objects

_CLIENT_TOOL = re.compile(
    r"function|custom|local_shell|apply_patch|computer|computer_use_preview"
    r"|(bash|text_editor|computer|memory)_\d{8}"
)
# These only reshape a request or its answer. The file parser has work only where there is a file.
_FREE_PLUGINS = ("response-healing", "context-compression", "moderation")
_FILE_PARSER = "file-parser"


def tools_in(holder: JsonObject) -> list[JsonObject]:
    """With each namespace's members in its place."""
    return [
        member
        for tool in objects(holder.get("tools"))
        for member in (objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool])
    ]


def runs_on_client(tool: JsonObject) -> bool:
    kind = tool.get("type")
    if kind == "shell":
        return mapping(tool.get("environment")).get("type") in (None, "local")
    if kind == "tool_search":
        return tool.get("execution") == "client"
    return kind is None or bool(_CLIENT_TOOL.fullmatch(str(kind)))


def is_free_plugin(plugin: JsonObject, *, has_media: bool) -> bool:
    name = plugin.get("id")
    is_idle = plugin.get("enabled") is False or (name == _FILE_PARSER and not has_media)
    return is_idle or name in _FREE_PLUGINS
