"""What `serve` hands to its workers and its evaluator whenever any of it changes."""

from dataclasses import dataclass, field

from understudy.policies.config.policy import Policy
from understudy.policies.hedge import HedgeTimes
from understudy.policies.routing import Lineup


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    store_url: str
    # None until the ledger has been read once.
    lineups: dict[str, Lineup] | None = None
    hedge_times: dict[str, HedgeTimes] = field(default_factory=dict)
    console_url: str | None = None
