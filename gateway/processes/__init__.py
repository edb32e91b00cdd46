"""The processes of `serve`, and what passes between them."""
