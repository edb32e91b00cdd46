"""Keeps an error in one chore from ending the process that does it."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from understudy.gateway.telemetry import metrics

log = structlog.get_logger()


@contextmanager
def contained(work: str, **log_fields: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        crashes = metrics.crashes.of(work)
        crashes.inc()
        # The 1st, 2nd, 4th and so on, since a chore may fail many times a second.
        if int(crashes.values[0]).bit_count() == 1:
            log.exception("chore_crashed", work=work, **log_fields)
