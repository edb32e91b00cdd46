"""`understudy serve` and `evaluator`, and what they set up around their event loop."""

import os
import resource
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any

from cyclopts import Parameter, validators

from understudy.gateway.cli.common import PolicyOption
from understudy.gateway.processes.loop import run_loop, starting
from understudy.policies.errors import ConfigError


def serve(
    *,
    policy: PolicyOption = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    admin_port: int = 9464,
    workers: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=256))] = 1,
    no_evaluator: bool = False,
    drain_seconds: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 300,
) -> None:
    """Run the gateway, its console and one evaluator.

    Parameters
    ----------
    host
        The address of both ports.
    port
        For applications. 0 picks a free one.
    admin_port
        For /metrics and the console.
    workers
        Serving processes. One is enough for most.
    no_evaluator
        Leave shadow scoring, alerts and rollouts to an `understudy evaluator` elsewhere.
    drain_seconds
        How long open requests may go on after SIGTERM.
    """
    with starting():
        from understudy.evaluation.store.database import Store
        from understudy.gateway.processes.environment import (
            check_callers_have_a_key,
            check_environment,
        )
        from understudy.gateway.processes.supervisor import ServeOptions, Supervisor
        from understudy.gateway.server import listen, url_of
        from understudy.gateway.settings import load_project

    project = load_project(policy)
    check_environment(project.policy)
    check_callers_have_a_key(project.policy)
    store = Store(project.store_url)
    given_token = os.environ.get("UNDERSTUDY_ADMIN_TOKEN", "").strip()
    read_token = os.environ.get("UNDERSTUDY_READ_TOKEN", "").strip()
    if read_token and read_token == given_token:
        raise ConfigError(
            "UNDERSTUDY_READ_TOKEN is the same as UNDERSTUDY_ADMIN_TOKEN, so it could make "
            "changes. Give it a value of its own."
        )
    options = ServeOptions(
        listen(host, port, "--port"),
        listen(host, admin_port, "--admin-port"),
        given_token or secrets.token_urlsafe(24),
        workers,
        has_evaluator=not no_evaluator,
        drain_s=drain_seconds,
        read_token=read_token,
    )
    serving_url, admin_url = url_of(options.listener), url_of(options.admin_listener)

    def announce() -> None:
        signing_in = "  (sign in with UNDERSTUDY_ADMIN_TOKEN)"
        way_in = signing_in if given_token else f"#token={options.admin_token}"
        _say(
            f"Base URL  {serving_url}/api/v1",
            f"Console   {admin_url}/{way_in}",
            f"Metrics   {admin_url}/metrics",
            f"Routes    {', '.join(project.policy.routes) or 'none'}",
        )

    async def main() -> None:
        await Supervisor(project, store, options).run(announce)

    run_until_stopped(main)


def evaluator(
    *, policy: PolicyOption = None, host: str = "127.0.0.1", admin_port: int | None = None
) -> None:
    """Run the evaluator alone, for gateways started with --no-evaluator.

    Parameters
    ----------
    host
        The address of the admin port.
    admin_port
        Serve /metrics here.
    """
    with starting():
        from understudy.evaluation.store.database import Store
        from understudy.gateway.processes.environment import check_environment
        from understudy.gateway.processes.supervisor import run_alone
        from understudy.gateway.server import listen
        from understudy.gateway.settings import load_project

    project = load_project(policy)
    check_environment(project.policy)
    store = Store(project.store_url)
    listener = None if admin_port is None else listen(host, admin_port, "--admin-port")
    _say(f"Evaluating {', '.join(project.policy.routes) or 'no routes'} in {store}")
    run_until_stopped(lambda: run_alone(project, store, listener))


def _say(*lines: str) -> None:
    """Standard output is often the log's pipe, which nobody may be reading."""
    from understudy.gateway.telemetry.log_writer import LogWriter

    LogWriter(1).add("\n".join(lines))


def run_until_stopped(main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    from understudy.gateway.telemetry.logs import configure_logs

    configure_logs(never_wait=True)
    # Each open request needs two or three descriptors, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    try:
        run_loop(main)
    except* ConfigError as mistakes:
        raise mistakes.exceptions[0] from None
