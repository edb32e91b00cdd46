"""Who may serve, as a state machine of values: it opens nothing and reads no clock."""
