"""Kinds of value that several sections of the policy share."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import jmespath
import re2
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)

from understudy.policies import jsonio
from understudy.policies.config.documents import mistake, one_or_many, read_text
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject


@dataclass(frozen=True)
class TextFile:
    path: Path
    text: str


@dataclass(frozen=True)
class SchemaFile:
    path: Path
    # {"name", "strict", "schema"}
    content: JsonObject


def _beside_document(typed: Any, info: ValidationInfo) -> Path:
    if not isinstance(typed, str | Path):
        raise ValueError("It should be a path")
    return Path((info.context or {}).get("folder", "."), Path(typed).expanduser())


def _text_file(typed: Any, info: ValidationInfo) -> TextFile:
    path = _beside_document(typed, info)
    try:
        text = read_text(path)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    if not text.strip():
        raise ValueError(f"{path} is empty. Fill it in, or remove this key")
    return TextFile(path, text)


def _schema_file(typed: Any, info: ValidationInfo) -> SchemaFile:
    file = _text_file(typed, info)
    try:
        content = jsonio.decode(file.text.encode())
    except ValueError as error:
        raise ValueError(f"{file.path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file.path} should hold a JSON object")
    # Apps keep a bare schema, the `json_schema` object, or the whole `response_format`.
    content = content.get("json_schema", content)
    if "schema" not in content:
        content = {"strict": True, "schema": content}
    return SchemaFile(file.path, {"name": "response", **content})


def _jmespath(expression: str) -> str:
    try:
        jmespath.search(expression, {})
    except JMESPathTypeError:
        pass
    except JMESPathError:
        raise ValueError("It is not JMESPath. Write a path such as results or data.items") from None
    return expression


def _pattern(pattern: str) -> str:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error:
        raise ValueError("It is not an RE2 pattern (RE2 has no lookaround)") from None
    return pattern


def _telling_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for index, pattern in enumerate(patterns):
        if re2.search(pattern, "") and re2.search(pattern, "Any answer"):
            raise mistake([index], f"is {pattern!r}, which matches every answer. Narrow it.")
    return patterns


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise mistake([], "holds a user name or password. Name the key's variable instead.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("It should be a URL that starts with http:// or https://")
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name.startswith(("phc_", "phs_")):
        # The value is not shown, because it is probably the secret itself.
        raise mistake([], "should be the name of an environment variable, not its value.")
    return name


def _label(name: str) -> str:
    # These go into headers, metric labels and URLs.
    if not re.fullmatch(r"[A-Za-z0-9~@][A-Za-z0-9_.:/@~+-]{0,199}", name):
        raise ValueError("Use letters, digits and - _ . : / only, with no spaces")
    return name


def _not_yes_or_no(typed: Any) -> Any:
    if isinstance(typed, bool):
        raise ValueError("It should be a number")
    return typed


_AS_STRING = WithJsonSchema({"type": "string"})

Label = Annotated[str, AfterValidator(_label)]
Milliseconds = Annotated[int, BeforeValidator(_not_yes_or_no), Field(gt=0)]
JmesPath = Annotated[str, AfterValidator(_jmespath)]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_pattern)], ...], BeforeValidator(one_or_many)
]
EmptyPatterns = Annotated[Patterns, AfterValidator(_telling_patterns)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
RelativePath = Annotated[Path, BeforeValidator(_beside_document)]
TextFileField = Annotated[TextFile, PlainValidator(_text_file), _AS_STRING]
SchemaFileField = Annotated[SchemaFile, PlainValidator(_schema_file), _AS_STRING]
