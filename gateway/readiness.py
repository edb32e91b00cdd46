"""Finds out at the start, and not on some later request, whether the environment fits a policy."""

from importlib.util import find_spec

from understudy.gateway.settings import upstream_key
from understudy.gateway.telemetry.flags import posthog_keys
from understudy.gateway.telemetry.webhook import check_webhooks
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError


def check_environment(policy: Policy) -> None:
    """Raises ConfigError."""
    for name in policy.upstreams:
        upstream_key(policy, name)
    posthog_keys(policy)
    check_webhooks(policy)
    for name, route in policy.routes.items():
        if route.sample.name_model and not (find_spec("torch") and find_spec("transformers")):
            raise ConfigError(
                f"routes.{name}.sample.name_model needs the `names` extra. "
                "Install Understudy with [names], or remove the key."
            )
