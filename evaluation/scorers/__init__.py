"""Scorers, which say whether an answer is right. `registry.py` lists them."""
