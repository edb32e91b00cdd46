"""Turns what the user asked for into a plan and its requests, or says why it cannot be run, before
the first call is paid for."""

import math
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from understudy.evaluation.scoring.cases import Case, plain_tag
from understudy.evaluation.scoring.hooks import open_hooks
from understudy.evaluation.scoring.scorers.base import FieldScorer
from understudy.evaluation.suites.call_log import (
    RECORDING,
    SAVED_RUN,
    CallLog,
    Header,
    read_call_log,
)
from understudy.evaluation.suites.calls import rendered
from understudy.evaluation.suites.report import (
    Source,
)
from understudy.evaluation.suites.requests import build_request
from understudy.evaluation.suites.sample_cases import with_sample_privacy
from understudy.evaluation.suites.suite import Suite, load_suite
from understudy.policies import jsonio
from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.config.services import Upstream
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.routing import Variant
from understudy.policies.wire.rendering import Request
from understudy.policies.wire.strict_schema import strict_violations

MAX_TRIALS = 100
MAX_CONCURRENCY = 256


_PLAIN_PATH = re.compile(r"(\w+)(?:[.\[][\w.\[\]*]*)?")


@dataclass(frozen=True, kw_only=True)
class Choices:
    models: Sequence[str] = ()
    route: str | None = None
    trials: int | None = None
    case_ids: Sequence[str] = ()
    tags: Sequence[str] = ()
    max_cost_usd: float | None = None
    concurrency: int = 8
    replay: Path | None = None
    resume: Path | None = None
    rescore: Path | None = None


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    suite: Suite
    cases: list[Case]
    variants: list[Variant]
    upstreams: Mapping[str, Upstream]
    header: Header
    source: Source
    call_log: CallLog | None
    # Where live calls are saved.
    run_file: Path | None
    # None forbids live calls.
    max_cost_usd: float | None
    concurrency: int

    @property
    def is_partial(self) -> bool:
        return len(self.cases) < len(self.suite.cases)

    @property
    def live_variants(self) -> list[Variant]:
        """Those that it may call, and so needs keys and prices for."""
        if self.max_cost_usd is None:
            return []
        under_test = self.variants if self.source is Source.LIVE else []
        return [*under_test, *self.suite.settings.helper_variants()]


def plan_run(suite_path: Path, policy: Policy, choices: Choices, now: float) -> RunPlan:
    """A call log supplies the route, models, trials and cases that the user does not name."""
    _check(choices)
    call_log = _call_log(choices)
    earlier = call_log.header if call_log else None
    route_name = choices.route or (earlier.route if earlier else None)
    route = _route(policy, route_name) if route_name else None
    suite = load_suite(suite_path, route.answer if route else None)
    usual = (route.primary, *route.fallback) if route else suite.settings.models
    names = choices.models or (earlier.models if earlier else usual)
    variants = [_variant(policy, route, name) for name in dict.fromkeys(names)]
    cases = _cases(suite, choices.case_ids, choices.tags)
    if earlier and earlier.cases and not (choices.case_ids or choices.tags):
        cases = _cases(suite, earlier.cases, ())
    resumed = earlier if choices.resume else None
    new_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{secrets.token_hex(3)}"
    header = Header(
        format=SAVED_RUN,
        run_id=resumed.run_id if resumed else new_id,
        started_at=resumed.started_at if resumed else now,
        route=route_name,
        models=[variant.name for variant in variants],
        trials=choices.trials or (earlier.trials if earlier else 1),
        cases=[case.id for case in cases] if len(cases) < len(suite.cases) else None,
    )
    new_file = None if choices.replay else suite.work_folder / "runs" / f"{new_id}.jsonl"
    source = Source.REPLAY if choices.replay else Source.RESCORE if choices.rescore else Source.LIVE
    return RunPlan(
        suite=suite,
        cases=cases,
        variants=variants,
        upstreams=policy.upstreams,
        header=header,
        source=source,
        call_log=call_log,
        run_file=choices.resume or choices.rescore or new_file,
        max_cost_usd=None if choices.replay else choices.max_cost_usd,
        concurrency=choices.concurrency,
    )


def _check(choices: Choices) -> None:
    if sum(map(bool, (choices.replay, choices.resume, choices.rescore))) > 1:
        raise ConfigError("Give only one of --replay, --resume and --rescore.")
    if not 0 <= (choices.max_cost_usd or 0) < math.inf:
        raise ConfigError(f"--max-cost is {choices.max_cost_usd}. Give dollars, such as 0.50.")
    for flag, value, most in (
        ("--trials", choices.trials, MAX_TRIALS),
        ("--concurrency", choices.concurrency, MAX_CONCURRENCY),
    ):
        if value is not None and not 1 <= value <= most:
            raise ConfigError(f"{flag} is {value}. Give a number from 1 to {most}.")


def _call_log(choices: Choices) -> CallLog | None:
    if choices.replay:
        return read_call_log(choices.replay, RECORDING)
    saved_run = choices.resume or choices.rescore
    return read_call_log(saved_run, SAVED_RUN) if saved_run else None


def _route(policy: Policy, name: str) -> Route:
    if name not in policy.routes:
        hint = suggestion(name, policy.routes) if policy.routes else "Name its file with --policy."
        raise ConfigError(f"No policy here has a route {name!r}. {hint}")
    return policy.routes[name]


def _variant(policy: Policy, route: Route | None, name: str) -> Variant:
    routes = [route] if route else list(policy.routes.values())
    owners = (each for each in routes if name in each.variants or each.variant(name).model != name)
    named = {each.variant(name).fingerprint: each for each in owners}
    if len(named) > 1:
        raise ConfigError(f"Several routes have a variant {name!r}. Choose one with --route.")
    if named:
        return next(iter(named.values())).variant(name)
    if "/" not in name:
        known = {variant for each in routes for variant in each.variants}
        raise ConfigError(
            f"{name!r} is neither a variant of the policy nor a model id such as "
            f"openai/gpt-5.4-mini. {suggestion(name, known) if known else 'Write the id in full.'}"
        )
    return Variant(name, name)


def _cases(suite: Suite, ids: Sequence[str], tags: Sequence[str]) -> list[Case]:
    if not (ids or tags):
        return suite.cases
    tags = [plain_tag(tag) for tag in tags]
    all_tags = {tag for case in suite.cases for tag in case.tags}
    for kind, wanted, known in (("case", ids, suite.case_digests), ("tag", tags, all_tags)):
        if unknown := [name for name in wanted if name not in known]:
            hint = suggestion(unknown[0], known)
            raise ConfigError(f"{suite.path}: has no {kind} {unknown[0]!r}. {hint:.300}")
    chosen = set(ids)
    return [case for case in suite.cases if case.id in chosen or set(case.tags) & set(tags)]


async def checked_requests(
    suite: Suite,
    cases: Sequence[Case],
    variants: Sequence[Variant],
    upstreams: Mapping[str, Upstream],
) -> list[Request]:
    """One for each case. The hook has ended by then, so a stray line of its has been found."""
    settings = suite.settings
    async with open_hooks() as hooks:
        requests = [await build_request(settings.request, case, hooks) for case in cases]
    requests = [with_sample_privacy(*pair) for pair in zip(cases, requests, strict=True)]
    files = [settings.request.response_schema_file]
    given = [variant.response_schema for variant in variants]
    checked: set[bytes] = set()
    for case, request in zip(cases, requests, strict=True):
        if settings.conversation:
            settings.conversation.check(case, request)
        bodies = [rendered(request, variant, upstreams) for variant in variants] or [request.body]
        for body in bodies:
            _check_fields(suite, case, mapping(request.wire.output_format(body).get("schema")))
        schemas = [each for body in bodies for each in request.wire.strict_schemas(body)]
        if not request.wire.names_schemas:
            # With no `name` and `strict` in the request, they are read at their source.
            sources = [*(file.content for file in files if file), *filter(None, given)]
            schemas = [("response schema", source) for source in sources]
        for what, schema in schemas:
            if (encoded := jsonio.encode(schema)) not in checked:
                checked.add(encoded)
                _check_strict(f"{suite.path}: the {what} of case {case.id}", schema)
    return requests


def _check_fields(suite: Suite, case: Case, schema: JsonObject) -> None:
    """A misspelt field is null in every answer, which passes `abstains` and any upper limit."""
    if schema.get("additionalProperties") is not False or "patternProperties" in schema:
        return
    known = mapping(schema.get("properties"))
    for name, scorer in suite.settings.scorers.items():
        path = isinstance(scorer, FieldScorer) and _PLAIN_PATH.fullmatch(scorer.field or "")
        if path and path[1] not in known and scorer.applies(case):
            raise ConfigError(
                f"{suite.path}: scorers.{name}.field reads {path[1]!r}, which the response schema "
                f"of case {case.id} does not allow. {suggestion(path[1], known):.300}"
            )


def _check_strict(place: str, schema: JsonObject) -> None:
    if violations := strict_violations(schema):
        listed = "".join(f"\n  {violation}" for violation in violations)
        raise ConfigError(f"{place} breaks the rules of strict mode:{listed}")
