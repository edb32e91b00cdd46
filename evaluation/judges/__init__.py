"""Models that grade answers, and the calibration that earns them a say."""
