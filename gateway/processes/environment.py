"""What a policy needs of the machine. `serve` refuses to start without it, and `check` warns."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec

import httpx

from understudy.gateway.outbound_proxy import proxy_for
from understudy.gateway.settings import client_keys, operator_key, upstream_key
from understudy.gateway.telemetry.flags import posthog_keys
from understudy.gateway.telemetry.webhook import check_webhooks
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.routing import OPENROUTER, Lineup


def check_environment(policy: Policy) -> None:
    """Raises ConfigError at the start, and not on some later request."""
    for check in _checks(policy):
        check()


def environment_problems(policy: Policy) -> list[str]:
    problems = []
    checks: list[Callable[[], object]] = [*_checks(policy)]
    checks.append(partial(check_callers_have_a_key, policy))
    for check in checks:
        try:
            check()
        except ConfigError as error:
            problems.append(str(error))
    return list(dict.fromkeys(problems))


def _checks(policy: Policy) -> Iterator[Callable[[], object]]:
    for name, upstream in policy.upstreams_in_use().items():
        yield partial(upstream_key, policy, name)
        yield partial(proxy_for, httpx.URL(upstream.base_url))
    for check in (posthog_keys, check_webhooks, _check_name_models):
        yield partial(check, policy)


def check_callers_have_a_key(policy: Policy) -> None:
    """Where OpenRouter's key is needed anyway, they can present that."""
    openrouter = policy.upstreams_in_use().get(OPENROUTER)
    if not (openrouter or client_keys() or operator_key(policy)):
        raise ConfigError(
            "UNDERSTUDY_CLIENT_KEYS is not set. Set it to a key of your choice, for callers to "
            "present."
        )


def check_ledger_keys(policy: Policy, lineups: Mapping[str, Lineup]) -> None:
    """The ledger may still serve a variant that the policy no longer names."""
    for route_name, lineup in lineups.items():
        for variant in lineup.variants():
            try:
                upstream_key(policy, variant.upstream)
            except ConfigError as error:
                raise ConfigError(
                    f"{error} {variant.name} serves route {route_name} until another variant is "
                    "promoted."
                ) from None


def _check_name_models(policy: Policy) -> None:
    for name, route in policy.routes.items():
        if route.sample.name_model and not (find_spec("torch") and find_spec("transformers")):
            raise ConfigError(
                f"routes.{name}.sample.name_model needs the `names` extra. "
                "Install Understudy with [names], or remove the key."
            )
