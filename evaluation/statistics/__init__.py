"""The mathematics of verdicts, alerts and rollbacks: values in, values out.

Only `betting` and `paired` import NumPy, so the detectors suit a lean process.
"""

__all__ = ["betting", "control", "cusum", "paired", "repeats", "spike", "summaries", "verdict"]
