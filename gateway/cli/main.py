"""The entry point. A command's module is imported only when it runs."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from understudy.evaluation.units import printable
from understudy.gateway.cli.common import Exit
from understudy.policies.errors import ConfigError

COMMANDS = {
    "demo": ("simulate", "Show the gateway at work on simulated models, with no key."),
    "init": ("setup", "Write a starter policy."),
    "check": ("setup", "Validate a policy."),
    "serve": ("serve", "Run the gateway, its console and one evaluator."),
    "status": ("status", "Show who serves, with rates and spend."),
    "alerts": ("status", "List live and past alerts."),
    "history": ("ledger", "Show every change to who serves."),
    "gate": ("gate", "Give the verdict on a candidate with its evidence, or rank them all."),
    "scout": ("scout", "Find the cheapest model that passes on a route's samples."),
    "tune": ("tune", "Find a system prompt with which a model does better."),
    "promote": ("ledger", "Start the rollout of a candidate that has passed."),
    "rollback": ("ledger", "Return a route to its previous primary."),
    "avoid": ("ledger", "Keep a route off one of OpenRouter's providers."),
    "samples": ("samples", "Import, list, show, export or purge samples."),
    "sites": ("sites", "List the call sites seen, with a route for each."),
    "eval": ("suites", "Run an offline suite."),
    "calibrate": ("calibrate", "Score judge models against labelled examples."),
    "evaluator": ("serve", "Run the evaluator alone."),
    "simulate": ("simulate", "Run a simulated OpenRouter."),
}


def _version() -> str:
    from importlib.metadata import version

    return version("understudy-gateway")


def build_app() -> App:
    app = App(
        name="understudy",
        help="A gateway in front of OpenRouter that lets no model reach users without evidence.",
        version=_version,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for position, (name, (module, summary)) in enumerate(COMMANDS.items()):
        function = "run_suite" if name == "eval" else name
        app.command(
            f"understudy.gateway.cli.{module}:{function}",
            name=name,
            help=summary,
            sort_key=position,
        )
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Commands return an `Exit`, or nothing when they succeed."""
    # Collecting what imports make, as they run and again on exit, is a fifth of a command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(build_app()(arguments, exit_on_error=False) or Exit.PASSED)
    except CycloptsError:
        return Exit.BAD_USAGE
    except ConfigError as error:
        print(printable(str(error)), file=sys.stderr)
        return Exit.BAD_USAGE
    except BrokenPipeError:
        # Python would otherwise report it again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
