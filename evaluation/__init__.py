"""Evidence about models: samples, shadow scores, the gate, the ledger and offline suites."""
