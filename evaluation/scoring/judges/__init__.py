"""Models that grade answers, and the calibration that earns them a say."""

__all__ = ["calibration", "judge", "quality", "verdicts"]
