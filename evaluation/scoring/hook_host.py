"""Serves a user's Python function over JSON Lines, as `python hook_host.py TARGET`.

It runs in a process of its own and imports only the standard library, so that the application's
modules never meet ours, its own interpreter can run it, and a hang can be ended.
"""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    # Python puts this file's folder first, where our modules would hide the application's.
    del sys.path[0]

import asyncio
import importlib
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _load(target: str) -> Callable[..., Any]:
    module, _, function = target.rpartition(":")
    roots = [str(Path.cwd())]
    if module.endswith(".py"):
        file = Path(module).resolve(strict=True)
        folder, parts = file.parent, [file.stem]
        while (folder / "__init__.py").exists():
            folder, parts = folder.parent, [folder.name, *parts]
        module = ".".join(parts)
        roots.insert(0, str(folder))
    sys.path[:0] = roots
    found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    return found


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    raise TypeError(f"The function returned a {type(value).__name__}, which is not JSON")


def _serve(target: str) -> None:
    # Whatever the application prints or reads must stay out of the conversation.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    function = _load(target)
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    loop = asyncio.new_event_loop()
    for line in questions:
        offered = json.loads(line)
        result = function(**{k: v for k, v in offered.items() if takes_all or k in parameters})
        if inspect.isawaitable(result):
            result = loop.run_until_complete(result)
        print(json.dumps(result, default=_plain, allow_nan=False), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
