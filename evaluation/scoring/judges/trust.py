"""Whether a judge may decide anything. The record is a file beside it, so that CI has it too.

It holds scores, not verdicts, so that raising a minimum cannot leave an old pass standing.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from understudy.evaluation.scoring.files import digest, read_versioned, write_whole
from understudy.evaluation.scoring.judges.calibration import (
    Example,
    ModelCalibration,
    decide,
    has_too_many,
    load_examples,
)
from understudy.evaluation.scoring.judges.judge import Judge
from understudy.policies import jsonio
from understudy.policies.config.documents import read_text

_FORMAT, _VERSION = "understudy calibration", 1


class _Entry(Struct, frozen=True):
    model: str
    examples_digest: str
    score: float
    errors: int


class _Record(Struct, frozen=True, kw_only=True):
    format: str = _FORMAT
    version: int = _VERSION
    # By the judge's fingerprint.
    judges: dict[str, _Entry]


def record_path(judge: Judge) -> Path:
    return judge.path.with_suffix(".calibrated.json")


def distrust(judge: Judge) -> str | None:
    """Why it may not decide, and what to run. None if it may. Raises ConfigError for a bad file."""
    command = f"`understudy calibrate {shlex.quote(str(judge.path))} --max-cost 1`"
    start = f"The judge {judge.path} is not calibrated"
    if not judge.settings.calibration:
        return f"{start}. Name labelled examples under its `calibration`, then run {command}."
    examples, entry = load_examples(judge), read_entries(judge).get(judge.fingerprint)
    if not entry or entry.examples_digest != _digest(examples):
        return f"{start} for its present rubric, model and examples. Run {command}."
    _, shortfall = decide(judge, examples, entry.score, entry.errors)
    return f"{start}: {shortfall}. Mend that, then run {command}." if shortfall else None


def save_calibration(
    judge: Judge, examples: Sequence[Example], models: Sequence[ModelCalibration]
) -> bool:
    """Each model's latest score replaces its last. An outage is no score, and replaces nothing."""
    of_examples = _digest(examples)
    new = {
        each.fingerprint: _Entry(each.model, of_examples, each.score, each.errors)
        for each in models
        if not has_too_many(each.errors, len(examples))
    }
    if new:
        record = jsonio.canonical(_Record(judges=read_entries(judge) | new))
        write_whole(record_path(judge), msgspec.json.format(record) + b"\n")
    return bool(new)


def read_entries(judge: Judge) -> dict[str, _Entry]:
    if not (path := record_path(judge)).exists():
        return {}
    return read_versioned(str(path), read_text(path).encode(), _Record, _FORMAT, _VERSION).judges


def _digest(examples: Sequence[Example]) -> str:
    return digest(sorted(digest([example.subject, example.label]) for example in examples))
