"""Measures Understudy beside its peers, and prints a table. docs/performance.md gives the method.

Exits with 1 if a target was missed or a row failed.
"""

import argparse
import json
import os
import platform
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil

from tests.bench import command_rows, serving_rows, stalls
from tests.bench.processes import GATEWAY_CORE, LOAD_CORE, BenchError
from tests.bench.session import Figure, Session
from tests.bench.targets import VERSIONS

ROWS = {
    row.__name__: row
    for row in (
        *(stalls.stall, serving_rows.arrivals),
        *(serving_rows.throughput, serving_rows.latency, serving_rows.events),
        *(serving_rows.callers, serving_rows.streams, serving_rows.large, serving_rows.sampling),
        *(serving_rows.tail, serving_rows.idle, command_rows.store, serving_rows.evaluator),
        *(command_rows.replay, command_rows.startup, serving_rows.formats),
        *(command_rows.importing, command_rows.scout, command_rows.judging),
    )
}
_RESULTS = {True: "met", False: "**missed**", None: ""}


def read_options():
    parser = argparse.ArgumentParser("python -m tests.bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="one short round on small inputs")
    parser.add_argument("--no-peers", action="store_true", help="measure Understudy alone")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument(
        "--profile", type=Path, metavar="FOLDER", help="leave py-spy's stacks of the worker here"
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no row is named {min(unknown)}. Choose from: {', '.join(ROWS)}")
    programs = ["wrk", "nginx", *(() if options.no_peers else ("node", "npm"))]
    for program in [*programs, *(["py-spy"] if options.profile else ())]:
        if not shutil.which(program):
            parser.error(f"{program} is not on PATH. Install it first")
    if LOAD_CORE == GATEWAY_CORE:
        parser.error("it needs two cores: one for the gateway and one for the load")
    return options


def describe_machine(has_peers):
    def version_of(*command):
        ran = subprocess.run(command, capture_output=True, text=True)
        return re.search(r"[0-9]+(\.[0-9]+)+", ran.stdout + ran.stderr)[0]

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "CPU": f"{model[1] if model else platform.machine()} ({os.cpu_count()} cores)",
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Linux": platform.release(),
        "Python": platform.python_version(),
        "Understudy": version("understudy-gateway"),
        "wrk": version_of("wrk", "-v"),
        "nginx": version_of("nginx", "-v"),
    } | ({"Node": version_of("node", "-v"), **VERSIONS} if has_peers else {})


def measure(name, options):
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(Path(scratch), options.quick, not options.no_peers, options.profile)
        try:
            yield from ROWS[name](session)
        except (BenchError, AssertionError) as error:
            yield Figure("Failed", " ".join(str(error).replace("|", "/").split()), is_met=False)


def main():
    options = read_options()
    os.sched_setaffinity(0, {LOAD_CORE})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    machine, rows = describe_machine(not options.no_peers), {}
    print("| Row | Work | Understudy | Peers | Target | Result |\n|---|---|---|---|---|---|")
    for name in options.rows or ROWS:
        began, rows[name] = time.monotonic(), []
        for figure in measure(name, options):
            rows[name].append(asdict(figure))
            cells = name, figure.work, figure.ours, figure.peers, figure.target
            print(f"| {' | '.join(cells)} | {_RESULTS[figure.is_met]} |", flush=True)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(f"\n{', '.join(f'{name} {value}' for name, value in machine.items())}.")
    if options.quick or options.profile:
        print("With --quick or --profile, these figures are only a rough guide.")
    if options.json:
        report = {"version": 1, "is_quick": options.quick, "machine": machine, "rows": rows}
        options.json.write_text(json.dumps(report, indent=1))
    return int(any(each["is_met"] is False for row in rows.values() for each in row))


if __name__ == "__main__":
    sys.exit(main())
