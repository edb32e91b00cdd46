"""The rows that put load on a gateway. Each yields its figures."""

import json
import os
import statistics
import time
from dataclasses import replace
from itertools import product

from tests.bench.load import Load, run_load
from tests.bench.nginx import canned_upstream
from tests.bench.payloads import PATHS, answer_text
from tests.bench.processes import LOAD_CORE, BenchError, family, peak_mb
from tests.bench.session import Figure, bounded, compared, medians, ratios
from tests.bench.targets import (
    FALLBACK,
    LITELLM,
    NGINX,
    PORTKEY,
    PRIMARY,
    SHADOWING,
    TENSORZERO,
    US,
    Target,
    with_portkey_fallback,
)
from tests.support.simulator import simulate, wait_until
from understudy.evaluation.live.intake import load_timings
from understudy.evaluation.store.database import Store
from understudy.policies.hedge import Timings

_MS, _US, _PER_S, _MB = "{:,.2f} ms", "{:,.1f} µs", "{:,.0f}/s", "{:,.0f} MB"


def throughput(session):
    with (
        canned_upstream(session.scratch) as upstream,
        session.gateways(upstream, NGINX, TENSORZERO, PORTKEY, LITELLM) as targets,
    ):
        runs = session.take_turns(targets, Load(), 3)
    yield compared(
        "Plain requests per second of CPU",
        medians(runs, lambda run: 1e6 / run.cpu_us),
        _PER_S,
        "2× Portkey, 30× LiteLLM",
        {PORTKEY: lambda us, peer: us >= 2 * peer, LITELLM: lambda us, peer: us >= 30 * peer},
    )
    yield compared(
        "… against the fastest",
        medians(runs, lambda run: 1e6 / run.cpu_us),
        _PER_S,
        "3× Portkey, 0.6× TensorZero",
        {PORTKEY: lambda us, peer: us >= 3 * peer, TENSORZERO: lambda us, peer: us >= 0.6 * peer},
    )
    yield ratios("… in each round", runs, lambda run: 1 / run.cpu_us)
    yield compared("… by the clock", medians(runs, lambda run: run.per_s), _PER_S)
    yield compared("… CPU per request", medians(runs, lambda run: run.cpu_us), _US)
    answers = sum(run.answers for run in runs[US])
    roles = sorted({role for run in runs[US] for role in run.cpu_s})
    split = {role: sum(run.cpu_s[role] for run in runs[US]) / answers * 1e6 for role in roles}
    yield _by_process("… by process", split, _US)


def arrivals(session):
    with (
        canned_upstream(session.scratch, delay_s=0.3) as upstream,
        session.gateways(upstream, NGINX, TENSORZERO, PORTKEY) as targets,
    ):
        runs = session.take_turns(targets, Load(callers=300, mean_pause_ms=300), 3)
    work = "CPU per plain request, at random moments, 0.3 s upstream"
    yield compared(work, medians(runs, lambda run: run.cpu_us), _US)


def latency(session):
    with (
        canned_upstream(session.scratch) as upstream,
        session.gateways(upstream, NGINX, TENSORZERO, PORTKEY, LITELLM) as targets,
    ):
        direct = Target("direct", *upstream)
        runs = session.take_turns([*targets, direct], Load(callers=1, is_timed=True), 3)
    for rank, read in (("p50", lambda run: run.p50_ms), ("p99", lambda run: run.p99_ms)):
        times_ms = medians(runs, read)
        direct_ms = times_ms.pop("direct")
        yield compared(
            f"Added latency, one caller, {rank}",
            {name: ms - direct_ms for name, ms in times_ms.items()},
            _MS,
            "half of Portkey's",
            {PORTKEY: lambda us, peer: us <= peer / 2},
        )


def events(session):
    pieces = 200
    with (
        canned_upstream(session.scratch, streamed=True, pieces=pieces, pause_s=0.01) as upstream,
        session.gateways(upstream, NGINX, TENSORZERO) as targets,
    ):
        runs = session.take_turns(targets, Load(callers=100, streamed=True), 4, warm_s=1)
    # The opening, the finish, the usage and [DONE] are events too.
    yield compared(
        "CPU per streamed event",
        medians(runs, lambda run: run.cpu_us / (pieces + 4)),
        _US,
        "4× nginx at most, and level with TensorZero",
        {NGINX: lambda us, peer: us <= 4 * peer, TENSORZERO: lambda us, peer: us <= peer},
    )
    yield ratios("… events per second of CPU, in each round", runs, lambda run: 1 / run.cpu_us)


def callers(session):
    with (
        canned_upstream(session.scratch, delay_s=1) as upstream,
        session.gateways(upstream, NGINX, TENSORZERO, PORTKEY) as targets,
    ):
        runs = session.take_turns(targets, Load(callers=1000), 8)
    work = "1,000 callers, 1 s upstream"
    rates, times_ms = medians(runs, lambda run: run.per_s), medians(runs, lambda run: run.p99_ms)
    needs = {NGINX: lambda us, peer: us >= 0.9 * peer}
    yield compared(f"{work}, rate", rates, _PER_S, "90% of nginx's", needs)
    needs = {PORTKEY: lambda us, peer: us < peer}
    yield compared(f"{work}, p99", times_ms, "{:,.0f} ms", "below Portkey's", needs)


def streams(session):
    pieces, pause_s = 32, 0.2 if session.is_quick else 0.4
    with (
        canned_upstream(session.scratch, streamed=True, pieces=pieces, pause_s=pause_s) as upstream,
        session.ours(upstream) as ours,
    ):
        run = run_load(ours, Load(callers=2000, streamed=True), pieces * pause_s / 2)
        peak = peak_mb(family(ours.process)["worker"])
    if run.answers != 2000 or run.elapsed_s >= 2 * pieces * pause_s:
        raise BenchError("the 2,000 streams were not all open at once")
    yield bounded("2,000 open streams, the worker's peak memory", peak, _MB, under=300)


def large(session):
    needs = dict.fromkeys((PORTKEY, LITELLM), lambda us, peer: us < peer)
    ours_ms = []
    with (
        canned_upstream(session.scratch) as upstream,
        session.gateways(upstream, NGINX, TENSORZERO, PORTKEY, LITELLM) as targets,
    ):
        for label, size_bytes in (("100 KB", 10**5), ("1 MB", 10**6)):
            load = Load(callers=8, size_bytes=size_bytes)
            runs = session.take_turns(targets, load, 2, warm_s=0 if ours_ms else 1)
            # One sampled request can cost as much as a whole run, and a median would hide it.
            costs_ms = {
                name: sum(run.cpu_s.total() for run in each)
                / sum(run.answers for run in each)
                * 1e3
                for name, each in runs.items()
            }
            ours_ms.append(costs_ms[US])
            yield compared(
                f"CPU per {label} request", costs_ms, _MS, "below Portkey and LiteLLM", needs
            )
    yield bounded("… 1 MB against 100 KB", ours_ms[1] / ours_ms[0], "{:.1f}×", under=12)


def sampling(session):
    with (
        canned_upstream(session.scratch) as upstream,
        session.ours(upstream, sample={"percent": 0}) as off,
        session.ours(upstream, sample={"percent": 100}, **SHADOWING) as on,
    ):
        for target in (off, on):
            _move_beside_the_load(family(target.process)["evaluator"])
        run_load(off, Load(), 1)
        half_per_s = run_load(off, Load(), session.seconds(3)).per_s / 2
        load = Load(callers=32, is_timed=True, mean_pause_ms=32 / half_per_s * 1000)
        runs = session.take_turns([on, replace(off, name="sampling off")], load, 5)
        kept = on.gateway.metric("samples_total", result="kept")
        sent, pairs = on.gateway.metric("requests_total"), on.gateway.metric("shadow_pairs_total")
    if not (kept and pairs):
        raise BenchError(f"{kept:.0f} samples were kept and {pairs:.0f} pairs scored")
    yield compared(
        "Sampling 100%, p99 at half load",
        medians(runs, lambda run: run.p99_ms),
        _MS,
        "1.5× sampling off at most",
        {"sampling off": lambda on, off: on <= 1.5 * off},
    )
    yield compared("… rate reached", medians(runs, lambda run: run.per_s), _PER_S)
    yield compared("… samples kept", {US: 100 * kept / sent}, "{:.1f}%")


def _move_beside_the_load(process):
    """At the lowest priority, or wrk's wait for the core would be timed as the gateway's."""
    for thread in process.threads():
        os.sched_setaffinity(thread.id, {LOAD_CORE})
        os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))


def tail(session):
    answer = {"text": answer_text(32)}
    stalls = [{"percent": 3, "fault": "silence"}]
    models = {
        PRIMARY: answer | {"latency_ms": {"median": 74, "p95": 132}, "sometimes": stalls},
        FALLBACK: answer | {"latency_ms": {"median": 44, "p95": 91}},
    }
    route = {"split": {}, "override": {}, "hedge_after_ms": "p95", "attempt_timeout_ms": 600}
    load = Load(callers=24, is_timed=True)
    with simulate(models) as upstream, session.gateways(upstream, PORTKEY, **route) as targets:
        hedge_ms = _learn_hedge_ms(targets[0], load)
        if session.has_peers:
            portkey = targets.pop()
            targets.append(with_portkey_fallback(portkey, upstream, 600))
            at_hedge = with_portkey_fallback(portkey, upstream, hedge_ms)
            targets.append(replace(at_hedge, name=f"Portkey timing out at T = {hedge_ms:.0f} ms:"))
            run_load(at_hedge, load, portkey.least_warm_up_s)
        runs, calls = {each.name: [] for each in targets}, {each.name: 0 for each in targets}
        for _, target in product(range(session.rounds), targets):
            before = upstream.total_calls
            runs[target.name].append(run_load(target, load, session.seconds(5)))
            calls[target.name] += upstream.total_calls - before
    yield compared(
        "Slow primary with 3% stalls, p99",
        medians(runs, lambda run: run.p99_ms),
        "{:,.0f} ms",
        "half of Portkey's with a 600 ms timeout",
        {PORTKEY: lambda us, peer: us <= peer / 2},
    )
    extra = {
        name: 100 * calls[name] / sum(run.answers for run in runs[name]) - 100 for name in runs
    }
    yield compared("… extra calls", extra, "{:.1f}%", "7% at most", {US: lambda us, _: us <= 7})


def _learn_hedge_ms(ours, load):
    """The gateway saves its timings every five seconds."""
    run_load(ours, load, 10)
    store = Store(f"sqlite:///{ours.gateway.folder}/understudy.db")
    recent_ms = max(load_timings(store).values(), key=len)
    store.close()
    return Timings(recent_ms).limits(95)[""].hedge_after_ms


def idle(session):
    with canned_upstream(session.scratch) as upstream, session.ours(upstream) as ours:
        # The sanitizer starts with the first sample.
        run_load(ours, Load(callers=4), 2)
        wait_until(lambda: ours.gateway.metric("samples_total", result="kept"))
        used = {role: each.memory_full_info() for role, each in family(ours.process).items()}
    resident_mb = {role: each.rss / 1e6 for role, each in used.items()}
    yield bounded("`serve` idle, all its processes", sum(resident_mb.values()), _MB, under=300)
    yield _by_process("… by process", resident_mb, _MB)
    shared_once_mb = sum(each.pss for each in used.values()) / 1e6
    yield compared("… with shared pages counted once", {US: shared_once_mb}, _MB)


def evaluator(session):
    with (
        canned_upstream(session.scratch) as upstream,
        session.ours(upstream, sample={"percent": 100}) as ours,
    ):
        gateway = ours.gateway
        samples = run_load(ours, Load(), session.seconds(3)).answers
        path = gateway.folder / "understudy.yaml"
        policy = json.loads(path.read_text())
        policy["routes"]["books"] |= SHADOWING
        path.write_text(json.dumps(policy))
        wait_until(lambda: gateway.metric("shadow_pairs_total"), 30)
        began, first = time.monotonic(), gateway.metric("shadow_pairs_total")
        pairs, elapsed_s = first, 0
        while pairs < 0.7 * samples and elapsed_s < session.seconds(15):
            time.sleep(0.25)
            pairs, elapsed_s = gateway.metric("shadow_pairs_total"), time.monotonic() - began
    if not elapsed_s:
        raise BenchError(f"{samples} samples were too few to time")
    rate = (pairs - first) / elapsed_s
    yield bounded("Evaluator, instant upstream", rate, "{:,.0f} pairs/s", at_least=200)


def formats(session):
    for streamed in (False, True):
        costs_us = {}
        for scale in (1, 10):
            with (
                canned_upstream(session.scratch, streamed=streamed, pieces=32 * scale) as upstream,
                session.ours(upstream) as ours,
            ):
                unrouted = replace(ours, model="lab-z/unrouted")
                ways = {wire: (ours, wire) for wire in PATHS} | {"pass-through": (unrouted, "chat")}
                run_load(ours, Load(callers=16, streamed=streamed), session.seconds(1.5))
                for label, (target, wire) in ways.items():
                    load = Load(16, wire=wire, streamed=streamed, size_bytes=1000 * scale)
                    runs = session.take_turns([target], load, 0.7, warm_s=0)
                    cost_us = statistics.median(run.cpu_us for run in runs[US])
                    costs_us.setdefault(label, {})[f"{scale}×"] = cost_us
        for label, costs in costs_us.items():
            work = f"CPU per request, {label}, {'streamed' if streamed else 'plain'}"
            ours = f"{costs['1×']:,.0f} µs; {costs['10×']:,.0f} µs at ten times the size"
            yield Figure(work, ours, values=costs)


def _by_process(work, values, form):
    text = "; ".join(f"{role} {form.format(value)}" for role, value in values.items())
    return Figure(work, text, values=values)
