"""The books of live traffic: counts over time, and what the detectors need. Never any text."""
