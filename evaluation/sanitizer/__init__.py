"""Removes personal data and credentials from a sample, and leaves it fit to replay."""

from evaluation.sanitizer.sanitizer import Sanitizer

__all__ = ["Sanitizer"]
