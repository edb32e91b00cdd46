"""Passes on a stream that has won. It reads only as fast as the caller does, so a slow reader
slows its upstream and fills no memory."""

from collections.abc import Awaitable, Callable

import anyio

from understudy.gateway.racing.attempt import Attempt
from understudy.gateway.racing.jobs import Jobs
from understudy.policies.config.route import Route
from understudy.policies.failures import timed_out


async def relay(
    attempt: Attempt, write: Callable[[bytes], Awaitable[None]], settings: Route, jobs: Jobs
) -> None:
    """Ends the attempt. If the stream broke, that is the attempt's failure."""
    call = attempt.call
    # Time spent waiting for the caller is not the upstream's silence.
    silent_since: float | None = None
    limit = f"stream_max_ms ({settings.stream_max_ms})"

    def check_idle() -> None:
        nonlocal limit
        silent_ms = 0 if silent_since is None else (jobs.now() - silent_since) * 1000
        if silent_ms < settings.stream_idle_ms - 1:
            jobs.call_after(settings.stream_idle_ms - silent_ms, check_idle)
        else:
            limit = f"stream_idle_ms ({settings.stream_idle_ms})"
            scope.cancel()

    with anyio.move_on_after(settings.stream_max_ms / 1000) as scope:
        jobs.call_after(settings.stream_idle_ms, check_idle)
        await write(attempt.take_held())
        silent_since = jobs.now()
        while not call.has_ended:
            events_before = call.events_seen
            piece = await attempt.read()
            if call.events_seen != events_before:
                silent_since = None
            if piece:
                await write(piece)
            if silent_since is None:
                silent_since = jobs.now()
    if not call.has_ended:
        call.fail(timed_out(f"The stream was stopped at {limit}"))
    await attempt.end()
