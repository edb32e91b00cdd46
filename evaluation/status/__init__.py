"""What the command line, the console and the metrics say about production. It only reads."""

__all__ = ["figures", "gauges", "health", "report", "routes"]
