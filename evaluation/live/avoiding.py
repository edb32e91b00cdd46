"""Avoids a provider that is proven bad, and tries it again after a while."""

from collections.abc import Callable
from functools import partial

import anyio
import structlog

from understudy.evaluation.calls.catalog import Catalog
from understudy.evaluation.calls.models import CatalogError, Models
from understudy.evaluation.ledger.moves import EVALUATOR
from understudy.evaluation.ledger.storage import amend, history
from understudy.evaluation.live.providers import Culprit
from understudy.evaluation.live.state import RouteState
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import avoidance
from understudy.policies.ledger.avoidance import Providers
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import ChangeKind, Ledger, Transition
from understudy.policies.routing import Avoidance, Variant

_SHORTEST_S, _LONGEST_S = 600, 12 * 3600
# Each try at a provider that is still bad costs users some answers, so tries grow rarer: by this
# factor on the last avoidance, and on the time that the proof took, which is long on a quiet route.
_GROWTH = 4
_CHANGES_RECALLED = 50
_AFTER_FAILURE_S = 30

# Never waits. Empty while the catalog has not been read.
ListProviders = Callable[[Variant], Providers]

log = structlog.get_logger()


class ProviderLists:
    """Reads the catalog apart from the watch, so that no rollback waits for it."""

    def __init__(self, models: Models, current_policy: Callable[[], Policy]) -> None:
        self._models, self._catalog = models, Catalog(models)
        self._current_policy = current_policy
        # Both by upstream and model.
        self._known: dict[tuple[str, str], Providers] = {}
        self._wanted: set[tuple[str, str]] = set()

    def of(self, variant: Variant) -> Providers:
        self._wanted.add(key := (variant.upstream, variant.model))
        return self._known.get(key, {})

    async def read_wanted(self) -> None:
        while self._wanted:
            (name, model), policy = self._wanted.pop(), self._current_policy()
            if (upstream := policy.upstreams.get(name)) and upstream.is_openrouter:
                self._models.configure(policy)
                try:
                    self._known[name, model] = await self._catalog.providers(name, model)
                except (CatalogError, ConfigError) as error:
                    log.warning("providers_unknown", model=model, problem=str(error))
                    await anyio.sleep(_AFTER_FAILURE_S)


def mend_providers(
    store: Store,
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    list_providers: ListProviders,
    now: float,
) -> bool:
    """Returns whether the ledger changed."""
    moves: list[Callable[[Ledger], Transition | None]] = []
    avoided = standing.lineup.avoided
    if any(it.until <= now for it in avoided):
        why = "Its time is up, so it is tried again."
        moves.append(partial(avoidance.restore, is_over=lambda it: it.until <= now, why=why))
    for variant in (arm.variant for arm in standing.lineup.shares()):
        recent = state.recent.get(variant.fingerprint)
        if route.avoid_providers == "off" or not (recent and recent.has_several_providers):
            continue
        # Avoiding it is no help any more, and it may since have become the best of them.
        own = [it for it in avoided if it.is_automatic and it.model == variant.model]
        if pointless := [it for it in own if recent.fail_without(it.provider)]:
            why = "The model's other providers are failing too, so it is tried again."
            moves.append(partial(avoidance.restore, is_over=pointless.__contains__, why=why))
        # Asked for before any fault, so that it is at hand for one.
        listed = list_providers(variant)
        for suspect in recent.proven:
            if may_avoid(avoided, variant.model, suspect.provider, listed, now):
                wanted = _avoidance(store, name, variant.model, suspect, listed, now)
                moves.append(partial(_avoid, wanted, listed, now))
    changes = [it for move in moves for it in amend(store, name, move, who=EVALUATOR, now=now)]
    for change in changes:
        log.info(change.kind.value, route=name, **change.evidence)
    return bool(changes)


def may_avoid(
    avoided: tuple[Avoidance, ...], model: str, provider: str, listed: Providers, now: float
) -> bool:
    is_new = not any((it.model, it.provider) == (model, provider) for it in avoided)
    has_slugs = provider in listed
    return is_new and has_slugs and avoidance.leaves_another(avoided, model, provider, listed, now)


def _avoid(wanted: Avoidance, listed: Providers, now: float, ledger: Ledger) -> Transition | None:
    """Another evaluator, or an operator, may have been quicker."""
    current = tuple(it for it in ledger.avoided if it.until > now)
    may = may_avoid(current, wanted.model, wanted.provider, listed, now)
    return avoidance.avoid(ledger, [wanted], now) if may else None


def _avoidance(
    store: Store, name: str, model: str, suspect: Culprit, listed: Providers, now: float
) -> Avoidance:
    earlier = history(store, name, kinds=[ChangeKind.PROVIDER_AVOIDED], limit=_CHANGES_RECALLED)
    relapses_s = [
        facts["for_s"]
        for facts in (change.evidence for change in earlier if change.who == EVALUATOR)
        if (facts["model"], facts["provider"]) == (model, suspect.provider)
        and suspect.since < facts["until"] + facts["for_s"]
    ]
    for_s = min(max(_GROWTH * max([now - suspect.since, *relapses_s]), _SHORTEST_S), _LONGEST_S)
    why = f"For {model}, provider {suspect.provider} {suspect.finding}."
    slugs = listed[suspect.provider]
    return Avoidance(model, suspect.provider, slugs, now + for_s, why, is_automatic=True)
