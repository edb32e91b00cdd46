"""Writes a tuned prompt, its diff and its variant, and replaces no file."""

import difflib
import json
import os
import re
from itertools import count
from pathlib import Path

from msgspec import Struct

from understudy.evaluation.scoring.files import write_whole
from understudy.evaluation.tuning.tuner import Tuned
from understudy.policies.config.route import SWAP, Route
from understudy.policies.routing import OPENROUTER, Variant

_SUFFIXES = (".txt", ".diff", ".yaml")


class Written(Struct, frozen=True):
    name: str
    # The prompt, the diff and the variant.
    paths: list[str]
    diff: str
    variant: str


def write_tuned(
    tuned: Tuned, base: Variant, routes: list[Route], folder: Path, policy_folder: Path
) -> Written:
    """`routes` are those that may define `base`."""
    assert tuned.prompt
    stem = re.sub(r"[^A-Za-z0-9_.-]", "-", base.model.rpartition("/")[2])[:50] + "-tuned"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(
        it
        for it in names
        if not any((folder / f"{it}{suffix}").exists() for suffix in _SUFFIXES)
        and not any(it in route.variants for route in routes)
    )
    paths = [folder / f"{name}{suffix}" for suffix in _SUFFIXES]
    old, new = tuned.original.splitlines(), tuned.prompt.splitlines()
    diff = "\n".join(difflib.unified_diff(old, new, base.name, paths[0].name, lineterm=""))
    schema = _schema_path(base, routes)
    keys = {
        "model": base.model,
        "upstream": base.upstream if base.upstream != OPENROUTER else None,
        "params": base.params,
        "system_prompt_file": os.path.relpath(paths[0], policy_folder),
        "response_schema_file": schema and os.path.relpath(schema, policy_folder),
    }
    # JSON is YAML, and no value in it can be read as anything else.
    lines = [f"    {key}: {json.dumps(value)}" for key, value in keys.items() if value]
    variant = "\n".join(["variants:", f"  {name}:", *lines])
    for path, text in zip(paths, (tuned.prompt, f"{diff}\n", f"{variant}\n"), strict=True):
        write_whole(path, text.encode(errors="replace"))
    return Written(name, list(map(str, paths)), diff, variant)


def _schema_path(base: Variant, routes: list[Route]) -> Path | None:
    defined = (route.variants.get(base.name.partition(SWAP)[0]) for route in routes)
    files = (it.response_schema_file for it in defined if it)
    return next((it.path for it in files if it and it.content == base.response_schema), None)
