"""Who serves a route right now: the ledger's answer, in the form that a gateway needs."""

from msgspec import Struct

from understudy.policies.variant import Variant


class Arm(Struct, frozen=True):
    variant: Variant
    # 0 where only a PostHog flag gives it traffic.
    percent: int


class Lineup(Struct, frozen=True):
    primary: Variant
    # Admitted variants only, a rollout's present step included. The primary takes the rest.
    arms: tuple[Arm, ...] = ()
    fallbacks: tuple[Variant, ...] = ()
    # A promoted primary counts as an arm until its watch ends. The old one is `fallbacks[0]`.
    primary_is_watched: bool = False

    def shares(self) -> list[Arm]:
        rest = 100 - sum(arm.percent for arm in self.arms)
        return [Arm(self.primary, rest), *self.arms]

    def variants(self) -> list[Variant]:
        return [self.primary, *(arm.variant for arm in self.arms), *self.fallbacks]

    def chain(self, assigned: Variant) -> list[Variant]:
        """The order in which a request tries variants. None backs itself."""
        chain: dict[str, Variant] = {}
        for variant in (assigned, self.primary, *self.fallbacks):
            chain.setdefault(variant.fingerprint, variant)
        return list(chain.values())

    def is_arm(self, variant: Variant) -> bool:
        if variant.fingerprint == self.primary.fingerprint:
            return self.primary_is_watched
        return any(arm.variant.fingerprint == variant.fingerprint for arm in self.arms)
