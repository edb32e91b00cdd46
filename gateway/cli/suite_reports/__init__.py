"""A suite's report as terminal text, Markdown and JUnit."""
