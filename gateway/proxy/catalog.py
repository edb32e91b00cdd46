"""Asks OpenRouter who serves a route's models, for an operator who wants to avoid one of them."""

import anyio

from understudy.evaluation.calls.catalog import Catalog
from understudy.evaluation.calls.models import CatalogError
from understudy.gateway.proxy.upstream import open_upstreams
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.avoidance import Providers
from understudy.policies.routing import Lineup


def read_providers(policy: Policy, lineup: Lineup) -> dict[str, Providers]:
    """By model. Blocks, so it needs a thread with no event loop."""
    models = {
        variant.model: variant.upstream
        for variant in lineup.variants()
        if (upstream := policy.upstreams.get(variant.upstream)) and upstream.is_openrouter
    }

    async def read() -> dict[str, Providers]:
        async with open_upstreams(policy) as upstreams:
            catalog = Catalog(upstreams)
            return {model: await catalog.providers(name, model) for model, name in models.items()}

    try:
        return anyio.run(read)
    except CatalogError as error:
        raise ConfigError(f"{error}, so the provider's slug is unknown. Try again.") from None
