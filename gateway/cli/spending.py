"""What `scout` and `tune` share: a cap, the upstreams, and a line of progress."""

import math
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter

from understudy.evaluation.units import printable
from understudy.policies.errors import ConfigError

if TYPE_CHECKING:
    from understudy.evaluation.calls.models import Models
    from understudy.policies.config.policy import Policy

ResultT = TypeVar("ResultT")


def _is_dollars(_type: object, usd: float) -> None:
    if not 0 < usd < math.inf:
        raise ValueError("Give dollars above 0, such as 0.50.")


MaxCostOption = Annotated[
    float, Parameter(help="The most to spend, in US dollars.", validator=_is_dollars)
]


def with_models(policy: "Policy", work: Callable[["Models"], Awaitable[ResultT]]) -> ResultT:
    import anyio

    from understudy.evaluation.calls.models import CatalogError
    from understudy.gateway.proxy.upstream import open_upstreams

    async def run() -> ResultT:
        async with open_upstreams(policy) as upstreams:
            return await work(upstreams)

    try:
        return anyio.run(run)
    except CatalogError as error:
        raise ConfigError(f"{error}. Check its base_url and the network.") from None


@contextmanager
def progress_line(if_interrupted: str) -> Iterator[Callable[[str, str], None]]:
    """Takes what is being done, and its figures. A log gets a line only when the first changes."""
    from rich.console import Console
    from rich.text import Text

    latest = ""
    with Console(stderr=True).status("") as status:

        def show(doing: str, figures: str) -> None:
            nonlocal latest
            line = printable(f"{doing}: {figures}")
            if sys.stderr.isatty():
                status.update(Text(line))
            elif doing != latest:
                print(line, file=sys.stderr)
            latest = doing

        try:
            yield show
        except KeyboardInterrupt:
            print(if_interrupted, file=sys.stderr)
            raise SystemExit(130) from None
