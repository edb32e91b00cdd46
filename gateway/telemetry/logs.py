"""One JSON line per event on standard error, or a readable one on a terminal."""

import atexit
import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, WrappedLogger

_encode = msgspec.json.Encoder(enc_hook=str).encode
_LEVELS = ("info", "warning", "error", "critical", "exception")


def configure_logs(*, never_wait: bool = False) -> None:
    """A command may wait for whoever reads its log. A server must not."""
    write = _write_now
    if never_wait:
        from understudy.gateway.telemetry.log_writer import LogWriter

        writer = LogWriter(2)
        write = writer.add
        atexit.register(writer.flush)
        logging.captureWarnings(True)
    logger = SimpleNamespace(**dict.fromkeys(_LEVELS, write))
    readable = sys.stderr is not None and sys.stderr.isatty()
    structlog.configure(
        processors=[_stamp, structlog.dev.ConsoleRenderer() if readable else _as_json],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: logger,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING)


def _write_now(line: str) -> None:
    with suppress(OSError):
        sys.stderr.write(line + "\n")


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
