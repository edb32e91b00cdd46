"""`understudy simulate` and `demo`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

from understudy.gateway.cli.common import Exit
from understudy.policies.errors import ConfigError


def simulate(scenario: Path | None = None, *, host: str = "127.0.0.1", port: int = 8081) -> None:
    """Run a simulated OpenRouter until interrupted.

    Parameters
    ----------
    scenario
        A YAML file of models' behaviour. By default, any model answers.
    host
        The address to listen on.
    port
        0 picks a free one.
    """
    import asyncio
    import signal

    import uvloop

    from understudy.gateway.simulator import Scenario, Simulator
    from understudy.gateway.simulator.demo.searches import open_scenario
    from understudy.gateway.simulator.server import base_url_of, listen, serve
    from understudy.policies.config.documents import load_document

    chosen = load_document(scenario, Scenario) if scenario else open_scenario()
    simulator = Simulator(chosen, keep_calls=0)
    try:
        listener = listen(host, port)
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None

    async def serve_until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        print(f"Simulated OpenRouter at {base_url_of(listener)}", flush=True)
        await serve(simulator, listener, stop)

    uvloop.run(serve_until_signalled())


def demo(*, stay: bool = False) -> Exit:
    """Show the gateway at work on simulated models, with no key.

    Parameters
    ----------
    stay
        Then leave the console open, with traffic flowing.
    """
    from understudy.gateway.cli.main import main
    from understudy.gateway.cli.terminal import terminal
    from understudy.gateway.simulator.demo.stage import DemoFailed, open_stage
    from understudy.gateway.simulator.demo.story import Story

    # So that the gateway which it started is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = terminal()
    try:
        with open_stage(main) as stage:
            story = Story(stage, console)
            story.tell()
            if stay:
                with suppress(KeyboardInterrupt):
                    story.stay()
                return Exit.PASSED
    except DemoFailed as failure:
        print(failure, file=sys.stderr)
        return Exit.REGRESSED
    console.print(
        "\nNext: `understudy demo --stay` opens the console, and `understudy init` starts yours."
    )
    return Exit.PASSED
