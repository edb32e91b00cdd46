"""A route as one worker serves it: its settings, who serves, and what the worker has learned; and
the snapshot that brings it up to date."""

from dataclasses import dataclass, field
from random import Random

from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.race import UNLEARNED_MS, Breaker, HedgeTimes, WasteBudget
from understudy.policies.routing import Deck, Lineup, Variant


class LiveRoute:
    def __init__(self, name: str, settings: Route, lineup: Lineup, random: Random) -> None:
        self.name = name
        self.random = random
        self.deck = Deck(lineup.shares(), random)
        self.budget = WasteBudget(settings.hedge_waste_percent)
        self._breakers: dict[str, Breaker] = {}
        self._mean_cost_usd: dict[str, float] = {}
        self.update(settings, lineup, {})

    def update(self, settings: Route, lineup: Lineup, hedge_times: HedgeTimes) -> None:
        """Keeps what was learned, and the block being dealt unless the shares have changed."""
        self.settings = settings
        self.lineup = lineup
        self.requires = settings.answer.requirement()
        self.written_primary = settings.variant(settings.primary)
        self._hedge_times = hedge_times
        if lineup.shares() != self.deck.shares:
            self.deck = Deck(lineup.shares(), self.random)
        if settings.hedge_waste_percent != self.budget.percent:
            self.budget = WasteBudget(settings.hedge_waste_percent)
        for breaker in self._breakers.values():
            breaker.settings = settings.breaker

    def breaker(self, variant: Variant) -> Breaker:
        if (breaker := self._breakers.get(variant.fingerprint)) is None:
            breaker = self._breakers[variant.fingerprint] = Breaker(self.settings.breaker)
        return breaker

    def hedge_after_ms(self, variant: Variant, streamed: bool) -> float | None:
        setting = self.settings.hedge_after_ms
        if isinstance(setting, int):
            return setting
        if setting == "off":
            return None
        return self._hedge_times.get((variant.fingerprint, streamed), UNLEARNED_MS)

    def usual_cost_usd(self, variant: Variant) -> float | None:
        return self._mean_cost_usd.get(variant.fingerprint)

    def note_cost(self, variant: Variant, cost_usd: float) -> None:
        mean = self._mean_cost_usd.get(variant.fingerprint, cost_usd)
        self._mean_cost_usd[variant.fingerprint] = mean + (cost_usd - mean) / 20


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    store_url: str
    # None until the ledger has been read once.
    lineups: dict[str, Lineup] | None = None
    hedge_times: dict[str, HedgeTimes] = field(default_factory=dict)
