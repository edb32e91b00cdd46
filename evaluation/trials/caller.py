"""What binds every call that carries a sample's text: the cap, the pace and the privacy limits."""

import re

from understudy.evaluation.calls.budgets import Budget, DailyBudget
from understudy.evaluation.calls.meter import Meter
from understudy.evaluation.calls.models import Models
from understudy.evaluation.calls.retries import Intervals
from understudy.evaluation.sanitizer import Sanitizer
from understudy.evaluation.store.database import Store
from understudy.policies import jsonio
from understudy.policies.config.policy import Policy
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.routing import Variant
from understudy.policies.wire.rendering import Request, render

_ESCAPE = re.compile(r"\\[nrt]")


class RouteCaller:
    """For one route, under one version of the policy."""

    def __init__(
        self,
        store: Store,
        models: Models,
        policy: Policy,
        route_name: str,
        intervals: Intervals,
        budget: Budget | None = None,
    ) -> None:
        """`budget` takes the place of the route's daily cap."""
        self.policy = policy
        self.route = route = policy.routes[route_name]
        assert route.shadow
        self.shadow = route.shadow
        budget = budget or DailyBudget(store, route_name, self.shadow.max_usd_per_day)
        self._meter = Meter(
            models,
            policy.upstreams,
            budget,
            max_output_tokens=self.shadow.max_output_tokens,
            intervals=intervals,
        )
        self.pace = self._meter.pace
        # A model that saw only sanitized text has no private name to give away. Any that it brings
        # is its answer, such as an author, and a judge could not mark a stand-in for that.
        self._sanitizer = Sanitizer(
            redact_keys=route.sample.redact_keys,
            redact_patterns=route.sample.redact_patterns,
            keep_patterns=route.sample.keep_patterns,
            names="introduced",
        )

    def _sanitized(self, reply: JsonObject, shown: object) -> JsonObject:
        """Keeps the stand-ins of what the model was `shown`, or a right answer would look wrong."""
        # An escape such as \\n would run into the word after it.
        seen = _ESCAPE.sub(" ", jsonio.encode(shown).decode())
        safe: JsonObject = self._sanitizer.sanitize(reply, seen=seen)
        return safe

    def _body(self, request: Request, variant: Variant) -> JsonObject:
        upstream = self.policy.upstreams[variant.upstream]
        body = render(request, variant, upstream)
        if upstream.is_openrouter and self.shadow.data_collection == "deny":
            return body | {"provider": mapping(body.get("provider")) | {"data_collection": "deny"}}
        return body
