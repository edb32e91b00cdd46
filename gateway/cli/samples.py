"""`understudy samples`: look at the sanitized requests that are kept, export and erase them."""

import json
import re
import time
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import msgspec
from cyclopts import App, Parameter, validators

from understudy.evaluation import retention
from understudy.evaluation.reports.blocks import Table
from understudy.evaluation.samples.lookup import (
    Sample,
    find_sample,
    iter_exchanges,
    iter_samples,
    sample_totals,
)
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.trial import ReplayedPair, load_replays
from understudy.evaluation.units import NO_FIGURE, logged_text, printable, shortened
from understudy.gateway.cli.common import JsonOption, PolicyOption, open_store, print_json
from understudy.gateway.cli.terminal import print_blocks
from understudy.gateway.settings import Project, load_project
from understudy.policies.answers import Outcome
from understudy.policies.errors import ConfigError
from understudy.policies.routing import labelled
from understudy.policies.wire import FORMATS

samples = App(name="samples", help="Import, list, show, export or purge samples.")

samples.command(
    "understudy.gateway.cli.importing:import_samples",
    name="import",
    help="Read logged requests into a route's samples, through the sanitizer.",
)

EXPORT_VERSION = 1
_NOT_LOGGED = "not logged"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

OutcomeOption = Annotated[
    Outcome | None, Parameter(help="Only those whose caller or first choice got this.")
]
UserOption = Annotated[str | None, Parameter(help="Only this user's, by the id that the app sent.")]


@samples.command(name="list")
def list_samples(
    route: str | None = None,
    *,
    outcome: OutcomeOption = None,
    user: UserOption = None,
    limit: Annotated[
        int, Parameter(help="How many to show.", validator=validators.Number(gte=1, lte=10**6))
    ] = 20,
    as_json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    """Show the newest samples, and how many requests were skipped."""
    project = load_project(policy)
    with open_store(project) as store:
        _check_route(project, store, route)
        newest = iter_samples(
            store, route, time.time(), outcome=outcome, user=user, newest_first=True
        )
        found = list(islice(newest, limit))
        names = [route] if route else project.policy.routes
        totals = {name: sample_totals(store, name) for name in names}
    if as_json:
        print_json({"version": EXPORT_VERSION, "samples": found, "routes": totals})
        return
    if found:
        print_blocks([_table(found)])
    elif any(total.stored for total in totals.values()):
        print("No sample matches.")
    else:
        print(
            "No samples. Set `sample.percent` or `shadow` on a route and send requests, or import "
            "a log with `understudy samples import`."
        )
    for name, total in totals.items():
        skipped = ", ".join(f"{count:,} {why}" for why, count in sorted(total.skipped.items()))
        print(f"{name}: {total.stored:,} stored; skipped: {skipped or 'none'}")
        if logs := total.imported:
            age = logged_text(logs.first_logged_at, logs.last_logged_at, time.time())
            print(f"{name}: {logs.count:,} are imported, from requests {age}")


@samples.command
def show(
    sample: Annotated[str, Parameter(help="Its number, or its request's x-understudy-request-id.")],
    *,
    as_json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    """Show one sample's sanitized request, answer and replays."""
    with open_store(load_project(policy)) as store:
        found = find_sample(store, sample, time.time())
        replays = load_replays(store, found.id) if found else []
    if not found:
        raise ConfigError(
            f"There is no sample {sample!r}: it may have expired or been purged. "
            "`understudy samples list` shows those that are kept."
        )
    if as_json:
        _print_sample(found, replays, indent=2)
        return
    print(f"Sample {found.id} of {found.route}, in the {found.format} format")
    how = "Sampled" if found.logged_at is None else "Imported"
    sent = f", sent {_when(found.logged_at)} UTC" if found.logged_at else ""
    print(f"{how} {_when(found.at)} UTC{sent}, kept until {_when(found.expires_at)} UTC")
    outcome = found.outcome or _NOT_LOGGED
    print(printable(f"Outcome {outcome}, served by {found.served_by or 'no variant'}"))
    parts: dict[str, object] = {"Request": found.request, "Answer": found.answer}
    if found.headers:
        parts = {"Headers": found.headers} | parts
    if first := found.first_choice:
        parts[printable(f"First choice: {first.variant}, {first.outcome}")] = first.answer
    for pair in replays:
        for role, it in (("incumbent", pair.incumbent), ("candidate", pair.candidate)):
            said = f"Trial {pair.trial_id}, {role}: {labelled(it.variant, it.model)}, {it.outcome}."
            parts[printable(" ".join([said, *it.faults]))] = it.answer
    for title, value in parts.items():
        text = json.dumps(msgspec.to_builtins(value), indent=2, ensure_ascii=False)
        print(f"\n{title}\n{printable(_marked(text, found.stand_ins))}")


@samples.command
def export(
    route: str,
    *,
    outcome: OutcomeOption = None,
    user: UserOption = None,
    as_cases: Annotated[bool, Parameter(help="Print a suite's cases, ready to label.")] = False,
    policy: PolicyOption = None,
) -> None:
    """Print a route's samples as JSON Lines, oldest first, with their answers and replays."""
    project = load_project(policy)
    with open_store(project) as store:
        _check_route(project, store, route)
        if as_cases:
            from understudy.evaluation.suites.sample_cases import case_from_sample

            for each in iter_exchanges(store, route, time.time(), outcome=outcome, user=user):
                print_json(case_from_sample(*each), indent=None)
        else:
            for sample in iter_samples(store, route, time.time(), outcome=outcome, user=user):
                _print_sample(sample, load_replays(store, sample.id), indent=None)


@samples.command
def purge(
    route: Annotated[str | None, Parameter(help="Only this route's.")] = None,
    *,
    user: UserOption = None,
    older_than: Annotated[
        str | None, Parameter(help="Only those older than this, such as 7d, 12h or 30m.")
    ] = None,
    everything: Annotated[bool, Parameter(name="--all", help="Every sample there is.")] = False,
    as_json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    """Erase the samples that meet every condition given, with their replays' answers."""
    conditions = (route, user, older_than)
    if everything == any(each is not None for each in conditions) or "" in conditions:
        raise ConfigError(
            "Say what to erase: a route, --user or --older-than; or else --all alone."
        )
    before = None if older_than is None else time.time() - _age_s(older_than)
    project = load_project(policy)
    with open_store(project) as store:
        _check_route(project, store, route)
        purged = retention.purge(store, route=route, user=user, before=before)
    if as_json:
        print_json(purged)
    else:
        print(f"Erased {purged.samples:,} sample{'' if purged.samples == 1 else 's'}.")
    if not purged.overwritten:
        raise ConfigError(
            f"Another program has a transaction open on {store}, or its disk is full, so the "
            "erased text is still in its files. Mend that, and run this command again."
        )


def _marked(text: str, stand_ins: dict[str, str]) -> str:
    """`Avery` becomes `⟦name:Avery⟧`."""
    longest_first = "|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True)))
    whole = re.compile(rf"(?:(?<![0-9])|(?![0-9]))(?:{longest_first})(?![0-9a-z])")
    return whole.sub(lambda it: f"⟦{stand_ins[it[0]]}:{it[0]}⟧", text) if stand_ins else text


def _check_route(project: Project, store: Store, route: str | None) -> None:
    """A route that has left the policy can still have samples."""
    if route is not None and not sample_totals(store, route).ever_kept:
        project.route(route)


def _age_s(typed: str) -> float:
    if not (age := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", typed.strip().lower())):
        raise ConfigError(f"--older-than is {typed!r}. Give a unit, as in 7d, 12h or 30m.")
    return float(age[1]) * _UNIT_S[age[2]]


def _print_sample(sample: Sample, replays: list[ReplayedPair], *, indent: int | None) -> None:
    fields = msgspec.structs.asdict(sample)
    print_json({"version": EXPORT_VERSION, **fields, "replays": replays}, indent=indent)


def _when(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S")


def _table(found: list[Sample]) -> Table:
    columns = ["Sample", "Sampled (UTC)", "Route", "Outcome", "Served by", "Last user message"]
    rows = []
    for sample in found:
        *_, asked = "", *FORMATS[sample.format].user_messages(sample.request)
        where = [str(sample.id), _when(sample.logged_at or sample.at), sample.route]
        asked = shortened(" ".join(asked[:1000].split()), 48)
        outcome = str(sample.outcome or _NOT_LOGGED)
        if sample.first_choice:
            outcome = f"{sample.first_choice.outcome}, then {outcome}"
        rows.append([*where, outcome, sample.served_by or NO_FIGURE, asked])
    return Table(columns, rows)
