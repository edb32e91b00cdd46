"""What the command line, the console and the metrics say about production. It only reads."""
