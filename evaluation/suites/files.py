"""The files that runs write: whole or not at all, and with a version that is checked first."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from understudy.policies.errors import ConfigError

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
