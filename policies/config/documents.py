"""Reads the YAML files that users write, so that every mistake names its line and its fix."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from understudy.policies.errors import ConfigError

MAX_DOCUMENT_BYTES = 4 * 2**20
# Aliases let a few lines stand for billions of values.
MAX_DOCUMENT_VALUES = 500_000

KeyPath = Sequence[str | int]


class Section(BaseModel):
    """A mapping in a user's file. Letter case and `-` for `_` are forgiven, unknown keys not."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _forgive_spelling(cls, typed: Any) -> Any:
        return cls.with_plain_keys(typed)

    @classmethod
    def with_plain_keys(cls, typed: Any) -> Any:
        if typed is None:
            return {}
        if not isinstance(typed, dict):
            return typed
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        clean: dict[str, Any] = {}
        for key, value in typed.items():
            name = plain_key(key)
            if name not in fields:
                raise mistake([key], f"is not a known key. {suggestion(name, fields)}")
            if name in clean:
                raise mistake([key], f"repeats {name}. Remove one of the two.")
            field = fields[name]
            if isinstance(value, str) and get_origin(field.annotation) is Literal:
                value = value.strip().lower()
            # A heading with nothing under it means the defaults.
            if value is not None or type(None) in get_args(field.annotation):
                clean[name] = value
        return clean

    @classmethod
    def where_written(cls, keys: KeyPath, typed: Any) -> KeyPath:
        """For a document that copies values from one of its places to another."""
        return keys


SectionT = TypeVar("SectionT", bound=BaseModel)


def _without_percent_sign(typed: Any) -> Any:
    return typed.strip().removesuffix("%").strip() if isinstance(typed, str) else typed


def one_or_many(typed: Any) -> Any:
    """Lets `fallback: a` stand for `fallback: [a]`."""
    return [typed] if isinstance(typed, str) else typed


Percent = Annotated[float, BeforeValidator(_without_percent_sign), Field(ge=0, le=100)]
WholePercent = Annotated[int, BeforeValidator(_without_percent_sign), Field(ge=0, le=100)]
Names = Annotated[tuple[str, ...], BeforeValidator(one_or_many)]


def mistake(keys: KeyPath, problem: str) -> PydanticCustomError:
    """For validators: `keys` lead from the section to the fault, `problem` says what to do."""
    return PydanticCustomError("mistake", "{problem}", {"problem": problem, "keys": tuple(keys)})


def suggestion(typed: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := difflib.get_close_matches(typed, choices, n=1):
        return f"Did you mean {close[0]}?"
    return f"Use one of: {', '.join(choices)}." if choices else "None is defined."


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None


def load_document(path: Path, model: type[SectionT]) -> SectionT:
    """Validators find the file's folder under `folder` in their context."""
    from ruamel.yaml import YAML

    text = read_text(path)
    typed = parse_yaml(path, text)
    try:
        return model.model_validate(typed, context={"folder": path.parent})
    except ValidationError as invalid:
        root = YAML(typ="safe", pure=True).compose(text)
        locate = partial(
            (model if issubclass(model, Section) else Section).where_written, typed=typed
        )
        lines = dict.fromkeys(_explain(path, root, error, locate) for error in invalid.errors())
        raise ConfigError("\n".join(lines)) from None


def parse_yaml(path: Path, text: str) -> Any:
    # Not before: workers and the evaluator are handed their policy, and read no YAML.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    if len(text) > MAX_DOCUMENT_BYTES:
        raise ConfigError(f"{path}: is over {MAX_DOCUMENT_BYTES // 2**20} MiB. Split it.")
    try:
        document = YAML(typ="safe", pure=True).load(text)
        for count, _ in enumerate(_values(document)):
            if count > MAX_DOCUMENT_VALUES:
                raise ConfigError(f"{path}: holds over {MAX_DOCUMENT_VALUES:,} values. Split it.")
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        problem = str(error.problem).split(" with value ")[0]
        fix = _syntax_fix(text, problem)
        raise ConfigError(f"{path}:{line}: is not valid YAML: {problem}. {fix}") from None
    except (YAMLError, ValueError) as error:
        raise ConfigError(f"{path}: is not valid YAML: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply, or refers to itself.") from None
    return document


def _syntax_fix(text: str, problem: str) -> str:
    if "\\t" in problem:
        return "Indent with spaces."
    if "'`'" in problem and "```" in text:
        return "Remove the ``` lines that were copied with it."
    if (position := text.find("\N{NO-BREAK SPACE}")) >= 0:
        line = text.count("\n", 0, position) + 1
        return f"Line {line} has a no-break space. Type an ordinary one."
    return "Check its indentation and quotes."


def _values(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _values(child)


def plain_key(key: object) -> str:
    return re.sub(r"[- ]", "_", str(key).strip().lower())


def _explain(
    path: Path, root: Any, error: ErrorDetails, locate: Callable[[KeyPath], KeyPath]
) -> str:
    context = error.get("ctx", {})
    keys = locate([key for key in (*error["loc"], *context.get("keys", ())) if key != "[key]"])
    place = f"{path}:{_line_of(root, keys)}: {'.'.join(map(str, keys)) or 'the file'}"
    if error["type"] == "mistake":
        return f"{place} {context['problem']}"
    if error["type"] == "missing":
        return f"{place} is missing. Add it."
    if error["type"] in ("model_type", "dict_type"):
        fix = "It should be a mapping of `key: value` lines"
    elif error["type"] in ("tuple_type", "list_type"):
        fix = "It should be a list, such as [a, b]"
    else:
        fix = re.sub(r"^(Input|String|Tuple|Dictionary)", "It", error["msg"])
    return f"{place} is {error['input']!r:.80}. {fix.removeprefix('Value error, ').rstrip('.')}."


def _line_of(node: Any, keys: KeyPath) -> int:
    """The line of the deepest of `keys` that the file really has."""
    from ruamel.yaml.nodes import MappingNode, SequenceNode

    line = 0
    for key in keys:
        if isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
            node = node.value[key]
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            alike = [pair for pair in node.value if plain_key(pair[0].value) == plain_key(key)]
            if alike:
                name, node = alike[-1]
                line = name.start_mark.line
    return line + 1
