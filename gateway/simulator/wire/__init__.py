"""A reply written in each of OpenRouter's three formats."""
