"""Offline suites: labelled cases, run against models and compared with a baseline."""

__all__ = [
    "baseline",
    "calibrator",
    "call_log",
    "checks",
    "plan",
    "report",
    "results",
    "runner",
    "sample_cases",
    "saved_runs",
    "suite",
]
