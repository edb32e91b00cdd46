"""What OpenRouter says of its models and presets, remembered for ten minutes."""

import math
import re
import time
from urllib.parse import quote

import anyio

from understudy.evaluation.calls.models import Models
from understudy.policies.jsonio import JsonObject, mapping, objects

_FRESH_S = 600
# Callers name the presets, so their number has no bound of its own.
_MOST_PAGES = 256
# These choose among a model's endpoints or add a search, and have no catalog entry of their own.
_ROUTING_SUFFIX = re.compile(r":(nitro|floor|exacto|online)\b")


class Catalog:
    """Keep one for as long as `models`. Its methods raise CatalogError."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._pages: dict[tuple[str, str], tuple[float, JsonObject]] = {}
        self._fetching = anyio.Lock(fast_acquire=True)

    async def endpoints(self, upstream: str, model: str) -> JsonObject:
        """An alias lists none of its own, so it gets those of the model that it stands for."""
        model = catalog_id(model)
        if model.startswith("~"):
            listed = objects((await self._page(upstream, "/models")).get("data"))
            entry = next((each for each in listed if each.get("id") == model), {})
            model = str(mapping(entry.get("alias_target")).get("slug") or model)
        return await self._page(upstream, f"/models/{model}/endpoints")

    async def providers(self, upstream: str, model: str) -> dict[str, tuple[str, ...]]:
        """An answer gives its provider's display name, but a request must give the slugs."""
        listed = mapping((await self.endpoints(upstream, model)).get("data")).get("endpoints")
        slugs: dict[str, tuple[str, ...]] = {}
        for endpoint in objects(listed):
            name, tag = endpoint.get("provider_name"), endpoint.get("tag")
            if name and tag and isinstance(name, str) and isinstance(tag, str):
                slugs[name] = tuple(dict.fromkeys((*slugs.get(name, ()), tag)))
        return slugs

    async def preset(self, upstream: str, slug: str) -> JsonObject | None:
        """Its request fields, or None if it is not found."""
        page = await self._page(upstream, f"/presets/{quote(slug, safe='')}")
        version = mapping(mapping(page.get("data")).get("designated_version"))
        return mapping(version["config"]) if "config" in version else None

    async def _page(self, upstream: str, path: str) -> JsonObject:
        async with self._fetching:
            fresh_until, page = self._pages.get((upstream, path), (-math.inf, {}))
            if time.monotonic() >= fresh_until:
                page = await self._models.catalog(upstream, path) or {}
                if len(self._pages) >= _MOST_PAGES:
                    self._pages.clear()
                self._pages[upstream, path] = time.monotonic() + _FRESH_S, page
            return page


def catalog_id(model: str) -> str:
    return _ROUTING_SUFFIX.sub("", model.partition("@preset/")[0] or model)
