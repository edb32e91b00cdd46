"""The rows that time a whole command or console page, start-up included."""

import html
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import httpx

from tests.bench.processes import GATEWAY_CORE, BenchError, on_core, peak_mb, settle
from tests.bench.session import Figure, bounded
from tests.bench.stores import CANDIDATE, copy_of_store
from tests.support.gateway import ADMIN_TOKEN, Gateway, environment
from tests.support.simulator import simulate
from tests.support.suites import FIXTURES
from understudy.evaluation.suites.suite import load_suite
from understudy.gateway.cli.common import Exit
from understudy.gateway.console.handlers import PAGES
from understudy.gateway.simulator.demo.example_log import write_example_log

_S = "{:.2f} s"
_UNDERSTUDY = Path(sys.executable).with_name("understudy")
_GATE = f"gate books {CANDIDATE} --report-only"
_REPLAY = ("eval", "suite.yaml", "--replay", "recording.jsonl")
_COMMANDS = ("status", "status --last month", _GATE, "sites", "history", "samples list", "check")
_UNDER_A_SECOND = ("status", "gate", "sites", "/")
_LINKS_PER_PAGE = 6
_OLD = "lab/old"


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


def importing(session):
    yield from _growth(session, "`samples import`", "rows", 100_000, _imported)


def scout(session):
    """Of twelve models, the first four are mostly empty and the fifth passes."""
    blank = {"sometimes": [{"percent": 60, "fault": "blank"}]}
    models = {f"lab-{n}/new": _priced(n / 20) | (blank if n < 5 else {}) for n in range(1, 13)}
    yield from _growth(session, "`scout`", "samples", 10_000, partial(_scouted, models, 0))


def judging(session):
    """A margin this narrow is never decided, so the judge reads every pair."""
    models = {"lab-1/new": _priced(0.5) | {"text": "The same book, in other words"}}
    work = partial(_scouted, models, Exit.NOT_ENOUGH_EVIDENCE, judge_margin_points=0.001)
    yield from _growth(session, "Replaying and judging", "pairs", 3000, work)


def _growth(session, work, unit, most, measure):
    """Start-up is in both figures, so linear work takes less than ten times as long."""
    most = min(most, 3000) if session.is_quick else most
    counts = most // 10, most
    small, big = (measure(Path(tempfile.mkdtemp(dir=session.scratch)), it) for it in counts)
    name = f"{work}, {counts[0]:,} and {most:,} {unit}"
    yield Figure(
        name,
        "; ".join(
            f"{_S.format(cpu_s)} of CPU, {most_mb:.0f} MB" for cpu_s, most_mb in (small, big)
        ),
        target="linear",
        is_met=big[0] / small[0] <= 10,
        values={"small": small, "big": big},
    )


def _priced(usd):
    return {"price": {"prompt": usd, "completion": 4 * usd}, "text": "A book"}


def _imported(folder, rows, base_url="http://127.0.0.1:9/api/v1", **gate):
    upstreams = {"openrouter": {"base_url": base_url, "api_key_env": None}}
    policy = {"upstreams": upstreams, "routes": {"books": {"primary": _OLD, "gate": gate}}}
    (folder / "understudy.yaml").write_text(json.dumps(policy))
    write_example_log(folder / "log.jsonl", _OLD, time.time(), rows=rows, only_searches=True)
    return _usage(folder, "samples import books log.jsonl")


def _scouted(models, exit_code, folder, samples, **gate):
    with simulate({_OLD: _priced(1), **models}) as upstream:
        _imported(folder, samples, upstream.base_url, **gate)
        return _usage(folder, "scout books --max-cost 1000 --yes", exit_code)


def _usage(folder, line, exit_code=0):
    """The command's CPU seconds and peak megabytes."""
    with on_core(GATEWAY_CORE), (log := folder / "output").open("w") as out:
        command = [_UNDERSTUDY, *line.split()]
        process = subprocess.Popen(command, cwd=folder, env=environment(), stdout=out, stderr=out)
    most_mb = 0
    # The peak in its usage would be ours, from before it became another program.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(IndexError):
            most_mb = peak_mb(process)
        time.sleep(0.1)
    _, status, used = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        raise BenchError(f"{line} gave exit code {process.returncode}: {log.read_text()[-300:]}")
    return used.ru_utime + used.ru_stime, most_mb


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
