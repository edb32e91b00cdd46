"""The files that runs write: whole or not at all, with a version that is checked first, and with
hashes that are the same on every machine and in every release."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from understudy.policies import jsonio
from understudy.policies.config.documents import Section
from understudy.policies.config.fields import SchemaFile, TextFile
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

T = TypeVar("T")


class _Stamp(msgspec.Struct):
    format: str
    version: int


def read_versioned(place: str, data: bytes, kind: type[T], format_name: str, version: int) -> T:
    try:
        stamp = msgspec.json.decode(data, type=_Stamp)
        if stamp.format != format_name:
            raise ConfigError(f"{place}: is an {stamp.format!r:.60}, not an {format_name!r}.")
        if stamp.version > version:
            raise ConfigError(
                f"{place}: was written by a newer release (version {stamp.version}, and this one "
                f"reads {version}). Upgrade Understudy."
            )
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{place}: is not an {format_name!r}, or is damaged: {error}. Check the path."
        ) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}. Check the path.") from None


def write_whole(path: Path, data: bytes) -> None:
    with writing(path):
        if path.is_symlink() or (path.exists() and not path.is_file()):
            # Such as /dev/stdout, which a rename would replace.
            path.write_bytes(data)
            return
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def digest(value: Any) -> str:
    return hashlib.sha256(jsonio.canonical(value)).hexdigest()[:16]


def settings_digest(settings: Any) -> str:
    """Files count by their content. A section with a `definition` says what counts of it."""
    return digest(_plain(settings))


def given_keys(section: Section) -> JsonObject:
    """Defaults are left out, so that a key added in a later release changes no hash."""
    return {
        name: value
        for name, field in type(section).model_fields.items()
        if (value := getattr(section, name)) != field.default
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Section):
        return _plain(value.definition() if hasattr(value, "definition") else given_keys(value))
    if isinstance(value, TextFile):
        return value.text
    if isinstance(value, SchemaFile):
        return value.content
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value
