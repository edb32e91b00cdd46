"""What the commands share. It imports little, so that `--help` stays quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.store.database import Store
    from understudy.gateway.settings import Project


class Exit(IntEnum):
    PASSED = 0
    REGRESSED = 1
    SPEND_CAP = 2
    BAD_USAGE = 3
    NOT_ENOUGH_EVIDENCE = 4


# By verdict.
EXITS = {"pass": Exit.PASSED, "fail": Exit.REGRESSED, "inconclusive": Exit.NOT_ENOUGH_EVIDENCE}


PolicyOption = Annotated[
    Path | None, Parameter(help="The policy file: UNDERSTUDY_POLICY, or else understudy.yaml.")
]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print JSON.")]


def print_json(value: Any, *, indent: int | None = 2) -> None:
    """`indent=None` gives one line, for JSON Lines."""
    import json

    import msgspec

    # ASCII only, which also keeps control characters away from the terminal.
    print(json.dumps(msgspec.to_builtins(value), indent=indent))


def optional_project(given: Path | None) -> "Project | None":
    """A policy that was named must exist. The default one need not."""
    from understudy.gateway.settings import load_project, policy_path

    path = policy_path(given)
    is_named = given is not None or path != Path("understudy.yaml")
    return load_project(given) if is_named or path.exists() else None


@contextmanager
def open_store(project: "Project") -> Iterator["Store"]:
    from understudy.evaluation.store.database import Store, StoreError, store_problem
    from understudy.gateway.telemetry.logs import configure_logs

    configure_logs()
    store = Store(project.store_url)
    try:
        store.prepare()
        yield store
    except StoreError as error:
        raise ConfigError(f"The store {store} cannot be used: {store_problem(error)}") from None
    finally:
        store.close()
