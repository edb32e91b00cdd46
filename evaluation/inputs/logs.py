"""Reads the logged requests in a set of files, in bounded memory and always in the same order."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from understudy.evaluation.inputs.requests import Appending, Logged, UnfitRow, read_logged
from understudy.evaluation.inputs.rows import FileRow, read_rows
from understudy.evaluation.inputs.shapes import LOG_FIELDS, LogFields, page_rows
from understudy.policies import jsonio
from understudy.policies.errors import ConfigError

# Of a batch's answers, which are in another file and in another order than its requests.
_HELD_BYTES = 64 * 2**20
# Unix times from 2001 on.
_EARLIEST_S = 1e9


def read_logs(
    paths: Sequence[Path], on_progress: Callable[[float], object] = float
) -> Iterator[tuple[FileRow, Logged | UnfitRow]]:
    """`on_progress` is given the share of the files that has been read."""
    for path in paths:
        if not path.is_file():
            state = "is not a file" if path.exists() else "no such file"
            raise ConfigError(f"{path}: {state}. Give the files that hold the log.")
    sizes = [path.stat().st_size for path in paths]
    all_bytes = max(sum(sizes), 1)

    def advance(before_bytes: int, read_bytes: int) -> None:
        on_progress((before_bytes + read_bytes) / all_bytes)

    def rows() -> Iterator[FileRow]:
        for number, path in enumerate(paths):
            for row in read_rows(path, LOG_FIELDS, partial(advance, sum(sizes[:number]))):
                yield from page_rows(row)

    return logged_in(rows)


def logged_in(
    rows: Callable[[], Iterable[FileRow]],
) -> Iterator[tuple[FileRow, Logged | UnfitRow]]:
    """Rows that only others can explain come last, and `rows` is called again for them: those in
    which a turn may be the answer, and a batch's lines, each request with its answer."""
    has_batch, output_bytes, appending, is_in_doubt = False, 0, Appending(), bytearray()
    for row in rows():
        is_in_doubt.append(False)
        if batch := _batch_line(row):
            has_batch = True
            output_bytes += 0 if batch[1] else len(jsonio.encode(row.fields))
            continue
        if isinstance(logged := read_logged(row), Logged):
            appending.note(logged)
            is_in_doubt[-1] = logged.said_at is not None
        if not is_in_doubt[-1]:
            yield row, logged
    for row in compress(rows(), is_in_doubt) if any(is_in_doubt) else ():
        logged = read_logged(row)
        yield row, appending.settled(logged) if isinstance(logged, Logged) else logged
    parts = output_bytes // _HELD_BYTES + 1
    for part in range(parts * has_batch):
        yield from _joined(partial(_batch_part, rows, part, parts), has_outputs=output_bytes > 0)


def _batch_line(row: FileRow) -> tuple[str, bool] | None:
    """Its id, and whether it is a request."""
    fields = LogFields(row.fields)
    if (key := fields.text("custom_id")) and fields.has("body", "response", "error"):
        return key, fields.has("body")
    return None


def _batch_part(
    rows: Callable[[], Iterable[FileRow]], part: int, parts: int, *, requests: bool
) -> Iterator[tuple[str, FileRow]]:
    for row in rows():
        line = _batch_line(row)
        if line and line[1] == requests and zlib.crc32(line[0].encode()) % parts == part:
            yield line[0], row


def _joined(
    lines: Callable[..., Iterator[tuple[str, FileRow]]], *, has_outputs: bool
) -> Iterator[tuple[FileRow, Logged | UnfitRow]]:
    outputs: dict[str, tuple[str, bytes]] = {}
    for key, row in lines(requests=False) if has_outputs else ():
        if key in outputs:
            raise _two_batches(key, row.place, outputs[key][0])
        outputs[key] = row.place, jsonio.encode(row.fields)
    answered: dict[str, str] = {}
    for key, row in lines(requests=True):
        if key in answered:
            raise _two_batches(key, row.place, answered[key])
        if output := outputs.pop(key, None):
            answered[key] = row.place
        yield row, read_logged(row, output and jsonio.decode(output[1]))
    for place, encoded in outputs.values():
        row = FileRow(place, jsonio.decode(encoded))
        yield row, read_logged(row)


def _two_batches(key: str, place: str, other: str) -> ConfigError:
    return ConfigError(
        f"{place}: the custom_id {key!r:.80} is also at {other}, so its answer could be another "
        "request's. Give one batch at a time: its input file and its output file."
    )


def time_of(place: str, when: Any) -> float | None:
    """Unix time, from seconds, milliseconds or a date, which is in UTC unless it says otherwise.
    None for what is no time. Raises ConfigError for a date that could be two."""
    with suppress(TypeError, ValueError, OverflowError):
        if _EARLIEST_S <= (number := float(when)) < _EARLIEST_S * 1e10:
            while number >= _EARLIEST_S * 10:
                number /= 1000
            return number
    with suppress(ValueError, OverflowError):
        date = _date(place, str(when).strip())
        at = (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
        return at if at >= _EARLIEST_S else None
    return None


def _date(place: str, text: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    from dateutil import parser

    # What the text leaves out is taken from the default, and `_EARLIEST_S` then refuses it.
    read = partial(parser.parse, text[:100], default=datetime.fromtimestamp(0, UTC), ignoretz=False)
    if not re.match(r"\d{4}", text) and read(dayfirst=True) != read():
        raise ConfigError(
            f"{place}: the date {text!r:.60} could have its day or its month first. Save dates "
            "as 2026-12-03 14:30."
        )
    date: datetime = read()
    return date
