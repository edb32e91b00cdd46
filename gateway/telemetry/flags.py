"""Assignment by a PostHog flag, evaluated locally. No request ever waits for PostHog."""

import threading
from typing import TYPE_CHECKING

from understudy.gateway.settings import secret
from understudy.policies.config.policy import Policy
from understudy.policies.config.services import FlagAssignment, PostHogSettings, flag_value_text
from understudy.policies.jsonio import JsonObject

if TYPE_CHECKING:
    from posthog import Posthog


def posthog_keys(policy: Policy) -> tuple[str, str | None] | None:
    """The project key, and the secret key if a route reads a flag. None where PostHog is off."""
    if not (settings := policy.posthog):
        return None
    project_key = secret(settings.project_key_env, "your PostHog project's key")
    if not any(isinstance(route.assign, FlagAssignment) for route in policy.routes.values()):
        return project_key, None
    return project_key, secret(settings.secret_key_env, "a PostHog key that may read flags")


class Flags:
    def __init__(self) -> None:
        self._settings: PostHogSettings | None = None
        self._client: Posthog | None = None

    def configure(self, policy: Policy) -> None:
        keys = posthog_keys(policy)
        settings = policy.posthog if keys and keys[1] else None
        if settings != self._settings:
            self._settings = settings
            # Importing the SDK and its first load both block.
            threading.Thread(target=self._reconnect, args=(settings, keys), daemon=True).start()

    def variant_name(self, assignment: FlagAssignment, distinct_id: str) -> str | None:
        """None whenever the flag has no answer."""
        client = self._client
        # Until a load has succeeded, the SDK would fetch on every read.
        if client is None or client.feature_flags is None:
            return None
        result = client.get_feature_flag_result(
            assignment.posthog_flag,
            distinct_id,
            only_evaluate_locally=True,
            send_feature_flag_events=False,
        )
        if result is None:
            return None
        return assignment.variants.get(flag_value_text(result.variant or result.enabled))

    def intended_shares(self, policy: Policy) -> dict[str, dict[str, float]]:
        """By route and variant name, the percent of ids that each flag means to send there."""
        loaded = self._client.feature_flags if self._client else None
        flags = {flag["key"]: flag for flag in loaded or ()}
        shares: dict[str, dict[str, float]] = {}
        for name, route in policy.routes.items():
            if loaded is not None and isinstance(assign := route.assign, FlagAssignment):
                by_variant = shares[name] = dict.fromkeys(assign.variants.values(), 0.0)
                for value, percent in _value_shares(flags.get(assign.posthog_flag)).items():
                    if value in assign.variants:
                        by_variant[assign.variants[value]] += percent
        return shares

    def _reconnect(
        self, settings: PostHogSettings | None, keys: tuple[str, str | None] | None
    ) -> None:
        from posthog import Posthog

        earlier, self._client = self._client, None
        if settings and keys:
            self._client = Posthog(
                keys[0], host=settings.host, secret_key=keys[1], poll_interval=settings.poll_seconds
            )
            self._client.load_feature_flags()  # type: ignore[no-untyped-call]
        if earlier:
            earlier.shutdown()


def _value_shares(flag: JsonObject | None) -> dict[str, float]:
    if not flag:
        return {}
    filters = flag.get("filters") or {}
    # We pass no person properties, so conditions on them never match.
    groups = [group for group in filters.get("groups") or () if not group.get("properties")]
    rollouts = [group.get("rollout_percentage") for group in groups if flag.get("active")]
    enabled = max((100 if percent is None else percent for percent in rollouts), default=0)
    variants = (filters.get("multivariate") or {}).get("variants") or ()
    shares = {each["key"]: enabled * each["rollout_percentage"] / 100 for each in variants}
    return (shares or {"true": enabled}) | {"false": 100 - enabled}
