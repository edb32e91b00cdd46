"""Evidence about models: samples, trials, the gate, the ledger, live traffic and offline suites.
It reaches models only through the protocol in `calls.models`."""

__all__ = [
    "calls",
    "evaluator",
    "gate",
    "ledger",
    "live",
    "policy_problems",
    "records",
    "reports",
    "retention",
    "samples",
    "sanitizer",
    "scoring",
    "statistics",
    "status",
    "store",
    "suites",
    "trials",
    "tuning",
    "units",
]
