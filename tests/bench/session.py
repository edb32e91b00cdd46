"""What every row shares: the options of this run, the way gateways take turns, and a result."""

import re
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.load import run_load
from tests.bench.processes import family
from tests.bench.targets import US, started


@dataclass(frozen=True)
class Figure:
    work: str
    ours: str
    peers: str = ""
    target: str = ""
    # None where there is no target, or the peer that it names did not run.
    is_met: bool | None = None
    # The unrounded values, for --json.
    values: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Session:
    scratch: Path
    is_quick: bool
    has_peers: bool
    profile_folder: Path | None

    @property
    def rounds(self):
        return 1 if self.is_quick else 3

    def seconds(self, usual):
        return min(usual, 1) if self.is_quick else usual

    def ours(self, upstream, **route):
        return started(US, self.scratch, upstream, **route)

    @contextmanager
    def gateways(self, upstream, *peers, **route):
        with ExitStack() as stack:
            targets = [stack.enter_context(self.ours(upstream, **route))]
            for name in peers if self.has_peers else ():
                targets.append(stack.enter_context(started(name, self.scratch, upstream)))
            yield targets

    def take_turns(self, targets, load, seconds, *, warm_s=2):
        """Each target's runs, by name. They alternate, so that a slow spell falls on all alike."""
        for target in targets if warm_s else ():
            run_load(target, load, max(self.seconds(warm_s), target.least_warm_up_s))
        runs = {target.name: [] for target in targets}
        for _ in range(self.rounds):
            for target in targets:
                with self._profiled(target, load):
                    runs[target.name].append(run_load(target, load, self.seconds(seconds)))
        return runs

    @contextmanager
    def _profiled(self, target, load):
        if not (self.profile_folder and target.gateway):
            yield
            return
        kind = f"{load.wire}-{'streamed' if load.streamed else 'plain'}"
        words = f"{target.name} {target.model} {kind} {load.size_bytes}B {load.callers} callers"
        name = re.sub(r"\W", "-", words.lower()) + ".txt"
        self.profile_folder.mkdir(parents=True, exist_ok=True)
        command = ["py-spy", "record", "--nonblocking", "--format=raw", "--rate=250"]
        command += [f"--pid={family(target.process)['worker'].pid}"]
        command += [f"--output={self.profile_folder / name}"]
        with subprocess.Popen(command, stdout=sys.stderr) as spy:
            try:
                yield
            finally:
                spy.send_signal(signal.SIGINT)


def medians(runs, read):
    return {name: statistics.median(map(read, each)) for name, each in runs.items()}


def ratios(work, runs, read):
    """Ours over each peer's, from the worst round to the best."""
    ours = list(map(read, runs[US]))
    values = {
        name: sorted(us / read(run) for us, run in zip(ours, each, strict=True))
        for name, each in runs.items()
        if name != US
    }
    text = "; ".join(f"{each[0]:.2f} to {each[-1]:.2f}× {name}" for name, each in values.items())
    return Figure(work, text, values=values)


def compared(work, values, form, target="", needs=None):
    """`needs` gives, by peer, what must be true of our value and that peer's."""
    peers = "; ".join(
        f"{name} {form.format(value)}" for name, value in values.items() if name != US
    )
    can_judge = needs and needs.keys() <= values.keys()
    is_met = (
        all(holds(values[US], values[name]) for name, holds in needs.items()) if can_judge else None
    )
    return Figure(work, form.format(values[US]), peers, target, is_met, values)


def bounded(work, value, form, *, under=None, at_least=None):
    if under is not None:
        target, is_met = f"under {form.format(under)}", bool(value < under)
    else:
        target, is_met = f"at least {form.format(at_least)}", bool(value >= at_least)
    return Figure(work, form.format(value), "", target, is_met, {US: value})
