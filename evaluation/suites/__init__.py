"""Offline suites: labelled cases, run against models and compared with a baseline."""
