"""The mathematics of verdicts, alerts and rollbacks: values in, values out.

Only `betting`, `paired` and `latency` import NumPy, so the detectors suit a lean process.
"""
