"""A rollback by hand, for the command and the console. It needs no verdict."""

from understudy.evaluation.ledger.storage import amend
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.ledger import commands
from understudy.policies.ledger.state import Change


def rollback(
    store: Store,
    policy: Policy,
    route_name: str,
    variant: str | None = None,
    *,
    who: str,
    reason: str = "",
    now: float,
) -> list[Change]:
    """The last change is the rollback. Raises ConfigError if there is nothing to roll back.

    `variant` is a name or a fingerprint. A form should send the fingerprint, so that a second
    click does not roll back a second variant. The policy's own proposals are not applied.
    """
    why = reason.strip() or "Rolled back by hand."
    changes = amend(
        store,
        route_name,
        lambda ledger: commands.roll_back(ledger, policy, route_name, variant, why, now),
        who=who,
        now=now,
    )
    if not changes:
        raise ConfigError(
            f"{store} has no record of route {route_name}. Check that this is the store that "
            "the gateway uses."
        )
    return changes
