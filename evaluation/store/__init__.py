"""The database that gateways, evaluators and commands share."""
