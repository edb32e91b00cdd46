"""`understudy demo`."""

import signal
import sys
from contextlib import suppress

from understudy.gateway.cli.common import Exit, terminal


def demo(*, stay: bool = False) -> Exit:
    """Run the whole story against simulated models, with no key.

    Parameters
    ----------
    stay
        Then leave the console open, with traffic flowing.
    """
    from understudy.gateway.demo.stage import DemoFailed, open_stage
    from understudy.gateway.demo.story import Story

    # So that the gateway which it started is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = terminal()
    try:
        with open_stage() as stage:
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
