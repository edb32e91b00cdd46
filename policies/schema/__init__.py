"""The policy file, a module per section."""
