"""Times `understudy eval --replay` on a suite of many cases, start-up and reports included.

python -m tests.bench.suite_replay [CASES] [triage|books]
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from evaluation.suites.suite import load_suite
from tests.support.suites import FIXTURES


def enlarged(name, count, folder):
    """The fixture's cases and their recorded replies, repeated under new ids."""
    shutil.copytree(FIXTURES / name, folder)
    suite = load_suite(folder / "suite.yaml")
    header, *lines = (folder / "recordings" / "baseline.jsonl").read_text().splitlines()
    calls = {call["slot"][0]: call for call in map(json.loads, lines)}
    cases, replies = [], [header]
    for number, case in enumerate(islice(cycle(suite.cases), count)):
        call = calls[case.id]
        cases.append(json.dumps(case.fields | {"id": f"c{number}"}).replace('"null"', "null"))
        replies.append(json.dumps(call | {"slot": [f"c{number}", *call["slot"][1:]]}))
    (folder / "many.jsonl").write_text("\n".join(cases))
    (folder / "recording.jsonl").write_text("\n".join(replies))
    text = suite.path.read_text()
    suite.path.write_text(text.replace(suite.settings.cases[0].name, "many.jsonl"))


def timed(folder, *arguments):
    command = [sys.executable, "-m", "gateway", "eval", "suite.yaml", "--replay", "recording.jsonl"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("UNDERSTUDY_")}
    started, cpu_before = time.perf_counter(), os.times().children_user
    ran = subprocess.run([*command, *arguments], cwd=folder, env=env, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    wall_s, cpu_s = time.perf_counter() - started, os.times().children_user - cpu_before
    print(f"{wall_s:6.2f} s ({cpu_s:.2f} s of user CPU)  {' '.join(arguments) or 'terminal'}")


def main(count="10000", name="triage"):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        enlarged(name, int(count), folder)
        timed(folder, "--save-baseline")
        timed(folder)
        timed(folder, "--json", "--markdown", "report.md", "--junit", "report.xml")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
