"""Live requests that are safe to keep: cleaned, stored, read and erased."""
