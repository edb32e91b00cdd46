"""`understudy sites`: the call sites seen, and the routes that would give each its own model."""

import copy
import io
import re
import time
from collections.abc import Iterator
from typing import Annotated, Any

from cyclopts import Parameter
from ruamel.yaml import YAML

from understudy.evaluation.reports.blocks import Block, Heading, Line, Table
from understudy.evaluation.samples.survey import (
    SeenSite,
    Survey,
    survey_passed_through,
    survey_route,
)
from understudy.evaluation.units import NO_FIGURE, logged_text, printable, usd_text, utc_text
from understudy.gateway.cli.common import JsonOption, PolicyOption, open_store, print_json
from understudy.gateway.cli.terminal import print_blocks
from understudy.gateway.settings import Project, load_project
from understudy.policies.config.documents import parse_yaml, plain_key, read_text
from understudy.policies.config.matches import ROUTE_PREFIX, SYSTEM_HASH, Selector
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.matching import models_meant

# `shadow` has a spend cap, which every copy would add again.
_NOT_COPIED = ("match", "override", "shadow")


def sites(
    route: Annotated[str | None, Parameter(help="Only this route's.")] = None,
    *,
    as_json: JsonOption = False,
    policy: PolicyOption = None,
) -> None:
    """List the call sites in live, passed-through and imported traffic, with a route for each."""
    project, now = load_project(policy), time.time()
    if route is not None:
        project.route(route)
    with open_store(project) as store:
        names = [route] if route else project.policy.routes
        surveys = [each for name in names for each in survey_route(store, name, now)]
        surveys += [] if route else survey_passed_through(store, now)
    proposal = _Proposal(project)
    # The best evidence first, since a call site that two surveys show gets one route.
    for survey in sorted(surveys, key=lambda each: -each.requests):
        proposal.add(survey)
    if as_json:
        print_json({"version": 1, "surveys": surveys, "routes": proposal.routes})
    elif not surveys:
        print("No requests have been seen. Send some through the gateway, or import a log.")
    else:
        print_blocks(block for survey in surveys for block in _blocks(survey, proposal, now))
        if proposal.routes:
            print(
                f"\nTo give each its own route, add these under `routes` in {project.policy_path}:"
            )
            print(f"\n{_as_yaml(proposal.routes)}", end="")


class _Proposal:
    """Routes that serve what is served now, so that adding them changes nothing for a caller."""

    def __init__(self, project: Project) -> None:
        self._policy = policy = project.policy
        written = parse_yaml(project.policy_path, read_text(project.policy_path))
        self._written = next(it for key, it in written.items() if plain_key(key) == "routes")
        self._taken = {it: name for name, each in policy.routes.items() for it in each.selectors}
        self._split: set[str] = set()
        self._named: dict[tuple[str, str], str] = {}
        self.routes: dict[str, JsonObject] = {}
        # The route for each site, by the site's identity.
        self.names: dict[int, str] = {}

    def add(self, survey: Survey) -> None:
        parent = survey.route or self._taken.get(Selector(survey.model or ""))
        # Requests that used to pass through now show under their route.
        may_add = parent not in self._split and bool(survey.route or not parent)
        if parent:
            settings = self._copy_of(parent)
        elif survey.model:
            settings = {"primary": survey.model} | self._without_defaults()
            stem = _slug(survey.model.partition("/")[2])
            parent = self._add_route(stem, [Selector(survey.model)], settings)
        else:
            return
        for site in survey.sites:
            own = frozenset(site.conditions)
            selectors = [
                Selector(it.model, it.conditions | own) for it in self._wider(survey, site)
            ]
            name = next(filter(None, map(self._taken.get, selectors)), None)
            # Another survey of the route may have given it other conditions.
            name = name or self._named.get((parent, site.name))
            if may_add and own and selectors and not name:
                name = self._add_route(f"{parent}-{_stem(site)}", selectors, settings)
                self._split.add(parent)
            if name:
                self._named[parent, site.name] = name
            self.names[id(site)] = name or parent

    def _wider(self, survey: Survey, site: SeenSite) -> list[Selector]:
        """The entries by which the site's requests come to the route that they have now."""
        if not survey.route:
            return [Selector(survey.model or "")]
        entries = [Selector(survey.route), *self._policy.routes[survey.route].selectors]
        entries = [it._replace(model=it.model.removeprefix(ROUTE_PREFIX)) for it in entries]
        known = {it.model for it in entries}
        asked = {model for it in site.models for model in models_meant(it, known)}
        used = [it for it in entries if it.model in asked]
        return list(dict.fromkeys(used or (entries if survey.source == "imported" else [])))

    def _copy_of(self, name: str) -> JsonObject:
        route = self._policy.routes[name]
        written = {plain_key(key): it for key, it in mapping(self._written[name]).items()}
        kept = {key: value for key, value in written.items() if key not in _NOT_COPIED}
        if "shadow" in written and route.shadow and route.sample.percent is None:
            kept["sample"] = mapping(kept.get("sample")) | {"percent": 100}
        return kept

    def _without_defaults(self) -> JsonObject:
        """Requests that pass through have no split, and the defaults must not give them one."""
        has_split = "split" in map(plain_key, self._policy.defaults)
        return {"split": {}} if has_split else {}

    def _add_route(self, name: str, selectors: list[Selector], settings: JsonObject) -> str:
        stem, number = name[:190], 1
        while name in self.routes or name in self._policy.routes or len(name) > 190:
            name = f"{stem[:180]}-{(number := number + 1)}"
        self._taken |= dict.fromkeys(selectors, name)
        self.routes[name] = {"match": list(map(_entry, selectors)), **copy.deepcopy(settings)}
        return name


def _entry(selector: Selector) -> Any:
    values: dict[str, list[str]] = {}
    for kind, value in sorted(selector.conditions):
        values.setdefault(kind, []).append(value)
    conditions = {kind: each if len(each) > 1 else each[0] for kind, each in values.items()}
    return {"model": selector.model, **conditions} if conditions else selector.model


def _stem(site: SeenSite) -> str:
    readable = (
        _slug(value, most_words=3) for kind, value in site.conditions if kind != SYSTEM_HASH
    )
    return next(filter(None, readable), site.name)


def _slug(text: str, most_words: int = 8) -> str:
    return "-".join(re.findall(r"[a-z0-9][a-z0-9.]*", text.lower())[:most_words])


def _as_yaml(routes: dict[str, JsonObject]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.default_flow_style = 4096, None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(sequence=4, offset=2)
    yaml.dump({"routes": routes}, text)
    return printable(text.getvalue().partition("\n")[2])


def _blocks(survey: Survey, proposal: _Proposal, now: float) -> Iterator[Block]:
    if survey.source == "imported":
        when = logged_text(survey.first_at, survey.last_at, now)
        yield Heading(f"{survey.route}: {survey.requests:,} imported requests {when}")
    else:
        whose = survey.route or f"Passed through to {survey.model or 'no model id'}"
        since = f" since {utc_text(survey.first_at)}" if survey.first_at else ""
        yield Heading(f"{whose}: about {survey.requests:,} live requests{since}")
    columns = ["Call site", "Requests", "Cost", "Per 1,000", "What sets it apart", "Route"]
    yield Table(columns, [_row(site, proposal) for site in survey.sites])
    if survey.source == "live":
        names = ", ".join(f"{site.name} is {site.live_name}" for site in survey.sites)
        yield Line(f"In `status`, alerts and the log: {names}.")
    for site in survey.sites:
        if site.conditions and (site.matched_share < 0.98 or site.stray_share > 0.02):
            yield Line(
                f"The match for {site.name} takes {site.matched_share:.0%} of its requests, and "
                f"{site.stray_share:.0%} of what it takes is another call site's."
            )
        if survey.source == "live" and site.conditions and not site.models:
            yield Line(f"{site.name} names its route in x-understudy-route. Change that header.")


def _row(site: SeenSite, proposal: _Proposal) -> list[str]:
    usd = site.cost_per_request_usd
    return [
        site.name,
        _percent(site.share),
        _percent(site.cost_share),
        NO_FIGURE if usd is None else usd_text(1000 * usd),
        site.text or ("its system prompt, which is not kept" if site.conditions else NO_FIGURE),
        proposal.names.get(id(site), NO_FIGURE),
    ]


def _percent(share: float | None) -> str:
    return NO_FIGURE if share is None else "<0.1%" if share < 0.0005 else f"{share:.1%}"
