"""What `check` finds before a request has to: variants that their upstream's catalog does not bear
out, and judges and suites that cannot be used.

Loading a policy reads neither: a replica must be able to serve without them.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from understudy.evaluation.calls.catalog import catalog_id
from understudy.evaluation.calls.models import Models
from understudy.evaluation.calls.prices import Prices, UnknownPrice, refuse_server_tools
from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.config.trials import GateFile
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping, objects
from understudy.policies.routing import Variant
from understudy.policies.wire import CHAT
from understudy.policies.wire.strict_schema import strict_violations

# OpenRouter's own fields, which no model lists.
_NOT_THE_MODELS = {"provider", "service_tier", "plugins", "preset", "user", "session_id", "usage"}
_LISTED_AS = {"max_completion_tokens": "max_tokens", "max_output_tokens": "max_tokens"}


class PolicyProblem(Struct, frozen=True):
    level: Literal["error", "warning", "note"]
    route: str
    variant: str
    text: str


def same_lab_fallbacks(policy: Policy) -> list[PolicyProblem]:
    findings = []
    for name, route in policy.routes.items():
        primary, fallbacks = route.variant(route.primary), map(route.variant, route.fallback)
        for fallback in fallbacks:
            if (fallback.lab, fallback.upstream) == (primary.lab, primary.upstream):
                text = (
                    f"is a fallback from the primary's own lab ({primary.lab}), so the two tend "
                    "to be slow or down together. Prefer another lab's model."
                )
                findings.append(PolicyProblem("warning", name, fallback.name, text))
    return findings


def unstated_prices(policy: Policy) -> Iterator[PolicyProblem]:
    """Only OpenRouter publishes prices, so for any other upstream no catalog is needed."""
    for route_name, route in policy.routes.items():
        for variant in map(route.variant, dict.fromkeys(name for _, name in route.mentions())):
            if text := _unstated_price(policy, variant):
                if _is_replayed(route, variant):
                    yield PolicyProblem(
                        "error", route_name, variant.name, f"cannot be shadowed: {text}"
                    )
                else:
                    text = f"has spend that cannot be counted or capped: {text}"
                    yield PolicyProblem("warning", route_name, variant.name, text)
        judge = route.gate.named_judge
        if route.shadow and judge and (text := _unstated_price(policy, judge.named(judge.model))):
            yield PolicyProblem("error", route_name, "quality", f"cannot be judged: {text}")


def _unstated_price(policy: Policy, variant: Variant) -> str | None:
    upstream = policy.upstreams[variant.upstream]
    if upstream.is_openrouter or variant.model in upstream.prices:
        return None
    return (
        f"{variant.model} has no price. State it under upstreams.{variant.upstream}.prices, as 0 "
        "if it is free."
    )


def _is_replayed(route: Route, variant: Variant) -> bool:
    return bool(route.shadow and variant.name in (route.primary, *route.shadow.candidates))


async def look_up(policy: Policy, models: Models) -> list[PolicyProblem]:
    """Raises CatalogError."""
    catalogs: dict[str, dict[str, JsonObject]] = {}
    prices, findings = Prices(models), []
    for route_name, route in policy.routes.items():
        for name in dict.fromkeys([*(name for _, name in route.mentions()), *route.variants]):
            variant = route.variant(name)
            if variant.upstream not in catalogs:
                listing = mapping(await models.catalog(variant.upstream, "/models"))
                entries = objects(listing.get("data"))
                catalogs[variant.upstream] = {str(each.get("id")): each for each in entries}
            found = [
                *_listing_problems(variant, catalogs[variant.upstream]),
                *_schema_problems(variant),
            ]
            if not any(level == "error" for level, _ in found):
                found.append(await _price(policy, route, variant, prices))
            findings += [PolicyProblem(level, route_name, name, text) for level, text in found]
    return findings


_Found = tuple[Literal["error", "warning", "note"], str]


def _listing_problems(variant: Variant, catalog: dict[str, JsonObject]) -> Iterator[_Found]:
    model = catalog_id(variant.model.partition("@preset/")[0])
    if not model or not catalog:
        yield "warning", f"could not be looked up: upstream {variant.upstream} does not list it."
        return
    if model not in catalog:
        hint = suggestion(model, catalog)
        advice = hint if hint.startswith("Did") else "Check the id."
        yield "error", f"is {model}, which upstream {variant.upstream} does not have. {advice}"
        return
    supported = catalog[model].get("supported_parameters")
    if not isinstance(supported, list):
        return
    used = [key for key, value in variant.params.items() if value is not None]
    used += ["response_format"] if variant.response_schema else []
    is_required = mapping(variant.params.get("provider")).get("require_parameters")
    for key in used:
        if key not in _NOT_THE_MODELS and {key, _LISTED_AS.get(key)}.isdisjoint(supported):
            if is_required:
                yield "error", f"sets {key}, which {model} does not support. Remove it."
            else:
                yield "warning", f"sets {key}, which {model} does not support and would ignore."


def _schema_problems(variant: Variant) -> Iterator[_Found]:
    for violation in strict_violations(variant.response_schema) if variant.response_schema else ():
        yield "error", f"has a response schema that strict mode rejects: {violation}"


async def _price(policy: Policy, route: Route, variant: Variant, prices: Prices) -> _Found:
    try:
        refuse_server_tools(CHAT, {"model": variant.model})
        rates = await prices.rates(policy.upstreams, variant.upstream, variant.model)
    except UnknownPrice as unknown:
        is_replayed = _is_replayed(route, variant)
        return "error" if is_replayed else "warning", f"has no known price. {unknown.fix}"
    return "note", (
        f"costs up to ${rates.input_token_usd * 1e6:.4g} in and "
        f"${rates.output_token_usd * 1e6:.4g} out per million tokens."
    )


def gate_file_problems(policy: Policy) -> Iterator[PolicyProblem]:
    for name, route in policy.routes.items():
        gate = route.gate
        for kind, files, read in (("judge", gate.judges, _judge), ("suite", gate.suites, _suite)):
            for file in files:
                check = f"{kind}:{file.name}"
                try:
                    warnings = read(policy, route, file)
                except ConfigError as error:
                    yield PolicyProblem("error", name, check, f"cannot be used. {error}")
                else:
                    for warning in filter(None, warnings):
                        yield PolicyProblem("warning", name, check, f"cannot decide yet. {warning}")


def _judge(policy: Policy, route: Route, file: GateFile) -> list[str | None]:
    from understudy.evaluation.scoring.judges.calibration import distrust
    from understudy.evaluation.scoring.judges.judge import load_judge

    judge = load_judge(file.path)
    judge.check_upstream(policy.upstreams)
    return [distrust(judge), _unstated_price(policy, judge.variant)]


def _suite(policy: Policy, route: Route, file: GateFile) -> list[str | None]:
    from understudy.evaluation.suites.baseline import load_baseline
    from understudy.evaluation.suites.suite import load_suite

    suite = load_suite(file.path, route.answer)
    load_baseline(suite)
    return [scorer.distrust() for scorer in suite.settings.scorers.values()]
