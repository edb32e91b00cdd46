"""The admin port: metrics and the console."""
