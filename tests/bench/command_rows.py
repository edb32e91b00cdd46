"""The rows that time a whole command or console page, start-up included."""

import html
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

import httpx

from tests.bench.processes import GATEWAY_CORE, BenchError, on_core, settle
from tests.bench.session import Figure, bounded
from tests.bench.stores import CANDIDATE, copy_of_store
from tests.support.gateway import ADMIN_TOKEN, Gateway, environment
from tests.support.suites import FIXTURES
from understudy.evaluation.suites.suite import load_suite
from understudy.gateway.console.handlers import PAGES

_S = "{:.2f} s"
_UNDERSTUDY = Path(sys.executable).with_name("understudy")
_GATE = f"gate books {CANDIDATE} --report-only"
_REPLAY = ("eval", "suite.yaml", "--replay", "recording.jsonl")
_COMMANDS = ("status", "status --last month", _GATE, "history", "samples list", "check")
_UNDER_A_SECOND = ("status", "gate", "/")
_LINKS_PER_PAGE = 6


def store(session):
    requests = 20_000 if session.is_quick else 1_000_000
    small, big = (_time_everything(session, count) for count in (2000, requests))
    for work, big_s in big.items():
        figure = bounded(f"`{work}`, {requests:,} requests", big_s, _S, under=1)
        ours = figure.ours + (f"; {_S.format(small[work])} with 2,000" if work in small else "")
        target = (figure.target, figure.is_met) if work.startswith(_UNDER_A_SECOND) else ()
        yield Figure(
            figure.work, ours, "", *target, values={"big": big_s, "small": small.get(work)}
        )
    if unreached := [page for page in PAGES if page not in big]:
        yield Figure("Pages that no link led to, and so were not timed", ", ".join(unreached))


def _time_everything(session, requests):
    folder = copy_of_store(session.scratch / f"store-{requests}", requests, requests // 10)
    # One saved run, for the console to show.
    suite = _enlarged_suite(folder / "triage", requests // 100)
    _command_s(1, suite, *_REPLAY, "--save-baseline", "--policy", "../understudy.yaml")
    times_s = {line: _command_s(session.rounds, folder, *line.split()) for line in _COMMANDS}
    with on_core(GATEWAY_CORE):
        gateway = Gateway(folder, ["--no-evaluator"], {})
    try:
        settle(gateway.processes()[0])
        return times_s | _pages_s(gateway.admin_url, session.rounds)
    finally:
        gateway.stop()


def _pages_s(admin_url, rounds):
    """Follows the console's links, and gives each page's slowest load, since the quicker ones may
    have come from a cache."""
    times_s, waiting, seen = defaultdict(list), ["/", "/metrics"], set()
    headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    with httpx.Client(base_url=admin_url, headers=headers, timeout=60) as client:
        while waiting:
            link = waiting.pop(0)
            page = link.partition("?")[0]
            if link in seen or len(times_s[page]) >= _LINKS_PER_PAGE * rounds:
                continue
            seen.add(link)
            replies = [client.get(link) for _ in range(rounds)]
            if wrong := [each.status_code for each in replies if each.status_code != 200]:
                raise BenchError(f"the console answered {wrong[0]} for {link}")
            times_s[page] += [each.elapsed.total_seconds() for each in replies]
            waiting += map(html.unescape, re.findall(r'<a [^>]*href="(/[^"#]*)', replies[0].text))
    return {page: max(each) for page, each in times_s.items()}


def replay(session):
    cases = 500 if session.is_quick else 10_000
    folder = _enlarged_suite(session.scratch / "triage", cases)
    _command_s(1, folder, *_REPLAY, "--save-baseline")
    took_s = _command_s(session.rounds, folder, *_REPLAY)
    yield bounded(f"`eval --replay`, {cases:,} cases", took_s, _S, under=10)
    reports = ["--json", "--markdown", "report.md", "--junit", "report.xml"]
    yield bounded("… with every report", _command_s(1, folder, *_REPLAY, *reports), _S, under=10)


def _enlarged_suite(folder, count):
    """The fixture's cases and their recorded replies, repeated under new ids."""
    shutil.copytree(FIXTURES / folder.name, folder)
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
    return folder


def startup(session):
    took_s = _command_s(3 * session.rounds, session.scratch, "--help")
    yield bounded("`understudy --help`", took_s, _S, under=0.3)


def _command_s(rounds, folder, *arguments):
    times_s = []
    for _ in range(rounds):
        with on_core(GATEWAY_CORE):
            began = time.perf_counter()
            ran = subprocess.run(
                [_UNDERSTUDY, *arguments], cwd=folder, env=environment(), capture_output=True
            )
            times_s.append(time.perf_counter() - began)
        if ran.returncode:
            said = (ran.stderr or ran.stdout).decode()[-300:]
            raise BenchError(f"{' '.join(arguments)} gave exit code {ran.returncode}: {said}")
    return statistics.median(times_s)
