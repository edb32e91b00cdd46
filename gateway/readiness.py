"""Finds out at the start, and not on some later request, whether the environment fits a policy."""

from gateway.settings import upstream_key
from gateway.telemetry.flags import posthog_keys
from gateway.telemetry.webhook import check_webhooks
from policies.schema.policy import Policy


def check_environment(policy: Policy) -> None:
    """Raises ConfigError."""
    for name in policy.upstreams:
        upstream_key(policy, name)
    posthog_keys(policy)
    check_webhooks(policy)
