"""Whether an answer is right: cases, transcripts, scorers, judges and hooks."""

__all__ = [
    "case_files",
    "cases",
    "comparisons",
    "files",
    "hooks",
    "judges",
    "scorers",
    "transcript",
    "validity",
]
