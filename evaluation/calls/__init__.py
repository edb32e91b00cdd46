"""How evaluation calls a model: at what price, under which cap, and how often again."""

__all__ = ["budgets", "catalog", "meter", "models", "presets", "prices", "retries", "spend"]
