"""Builds every request and finds what would be refused, before the first call is paid for."""

import re
from collections.abc import Iterator, Mapping, Sequence

from understudy.evaluation.scoring.cases import Case
from understudy.evaluation.scoring.hooks import open_hooks
from understudy.evaluation.scoring.scorers.base import FieldScorer
from understudy.evaluation.suites.calls import rendered
from understudy.evaluation.suites.requests import build_request
from understudy.evaluation.suites.sample_cases import with_sample_privacy
from understudy.evaluation.suites.suite import Suite
from understudy.policies import jsonio
from understudy.policies.config.documents import suggestion
from understudy.policies.config.services import Upstream
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.routing import Variant
from understudy.policies.wire import MESSAGES
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.rendering import Request
from understudy.policies.wire.strict_schema import strict_violations

_PLAIN_PATH = re.compile(r"(\w+)(?:[.\[][\w.\[\]*]*)?")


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
        schemas = [each for body in bodies for each in _schemas(request.wire, body)]
        if request.wire is MESSAGES:
            # This format has no place for `name` and `strict`, so they are read at their source.
            sources = [*(file.content for file in files if file), *filter(None, given)]
            schemas += [("response schema", source) for source in sources]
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


def _schemas(wire: WireFormat, body: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    if wire is MESSAGES:
        return
    if (response := wire.output_format(body)).get("type") == "json_schema":
        yield "response schema", response
    for tool in objects(body.get("tools")):
        if (function := mapping(tool.get("function")) or tool).get("strict"):
            schema = function | {"schema": function.get("parameters")}
            yield f"schema of the tool {function.get('name')}", schema


def _check_strict(place: str, schema: JsonObject) -> None:
    if violations := strict_violations(schema):
        listed = "".join(f"\n  {violation}" for violation in violations)
        raise ConfigError(f"{place} breaks the rules of strict mode:{listed}")
