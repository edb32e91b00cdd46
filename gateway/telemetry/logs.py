"""One JSON line per event on standard error, or a readable one on a terminal."""

import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, WrappedLogger

_encode = msgspec.json.Encoder(enc_hook=str).encode


def configure_logs() -> None:
    readable = sys.stderr.isatty()
    structlog.configure(
        processors=[_stamp, structlog.dev.ConsoleRenderer() if readable else _as_json],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING)


class _StandardError:
    def info(self, line: str) -> None:
        # A full disk or a closed pipe must not fail the request that is being logged.
        with suppress(OSError):
            # One write, so that the lines of several processes never interleave.
            sys.stderr.write(line + "\n")

    warning = error = critical = exception = info


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log = structlog.get_logger()
        write = log.error if record.levelno >= logging.ERROR else log.warning
        write("library", name=record.name, said=record.getMessage(), exc_info=record.exc_info)


def _stamp(_logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    event["level"] = level
    event["timestamp"] = datetime.now(UTC)
    if raised := event.pop("exc_info", None):
        event.update(_where_it_was_raised(raised))
    return event


def _where_it_was_raised(raised: Any) -> dict[str, Any]:
    """An exception's message can quote a request or a key, so it is left out."""
    error = sys.exception() if raised is True else raised[1] if type(raised) is tuple else raised
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return {
        "error": type(error).__name__,
        "frames": [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
    }


def _as_json(_logger: WrappedLogger, _level: str, event: EventDict) -> str:
    return _encode(event).decode()
