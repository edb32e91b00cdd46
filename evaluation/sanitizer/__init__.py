"""Removes personal data and credentials from a sample, and leaves it fit to replay."""

from understudy.evaluation.sanitizer.sanitizer import Sanitizer

__all__ = ["Sanitizer"]
