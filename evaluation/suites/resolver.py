"""Turns what an answer names, such as a title and an author, into the id that labels use."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import anyio
import msgspec
from pydantic import Field, model_validator

from understudy.evaluation.scoring.case_files import load_rows
from understudy.evaluation.scoring.cases import MISSING, Row, as_text
from understudy.evaluation.scoring.comparisons import normalized
from understudy.evaluation.scoring.files import settings_digest, write_whole
from understudy.evaluation.scoring.hooks import Hook, Hooks, wrong_answer
from understudy.policies import jsonio
from understudy.policies.config.documents import Names, Section, mistake
from understudy.policies.config.fields import RelativePath
from understudy.policies.errors import ConfigError

_Name = tuple[str, ...]


class ResolverSettings(Section):
    snapshot: RelativePath | None = Field(None, description="Rows with an `id` and `match` fields")
    match: Names = Field((), description="The fields that identify an item")
    hook: Hook | None = Field(None, description="Gives the id of an `item` not in the snapshot")

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.snapshot or self.hook):
            raise mistake([], "needs a snapshot, a hook or both. Add one.")
        if self.snapshot and not self.match:
            raise mistake(["match"], "is missing. List the fields to match, as in [title, author].")
        return self

    @cached_property
    def known(self) -> dict[_Name, str]:
        """The snapshot's ids. Several rows may give one id its several names."""
        rows: dict[_Name, Row] = {}
        for row in load_rows(self.snapshot, ["id", *self.match]) if self.snapshot else ():
            for field in ("id", self.match[0]):
                if row.get(field) in (MISSING, None):
                    raise row.mistake(field, "Fill it in")
            first = rows.setdefault(self.name_of(row.fields), row)
            if first.get("id") != row.get("id"):
                raise ConfigError(
                    f"{row.place()}: has the same {' and '.join(self.match)} as {first.place()} "
                    "but another id. Remove one, or match on a further field."
                )
        for field in self.match if rows else ():
            if all(row.get(field) is MISSING for row in rows.values()):
                raise ConfigError(f"{self.snapshot}: no row has {field}. Check resolver.match.")
        return {name: as_text(row.get("id")) for name, row in rows.items()}

    def matched_fields(self, item: Any) -> Any:
        """Only the `match` fields. The rest, such as a model's reasons, would defeat the cache."""
        if not (self.match and isinstance(item, dict)):
            return item
        values = map(Row(item, str, is_untyped=False).get, self.match)
        return {k: None if v is MISSING else v for k, v in zip(self.match, values, strict=True)}

    def name_of(self, item: Any) -> _Name:
        parts = self.matched_fields(item).values() if isinstance(item, dict) else [item]
        return tuple(normalized(as_text(part)) for part in parts)

    def definition(self) -> list[Any]:
        return [self.match, sorted(self.known.items()), self.hook]


class Resolver:
    """Asks the hook once about each item, ever: its answers are kept on disk until it changes."""

    def __init__(self, settings: ResolverSettings | None, hooks: Hooks, cache_folder: Path) -> None:
        self._settings = settings
        self._hooks = hooks
        self._cached: dict[str, str | None] = {}
        self._has_unsaved = False
        self._asking = anyio.Lock(fast_acquire=True)
        if settings and settings.hook:
            self._path = cache_folder / f"ids-v1-{settings_digest(settings.hook)}.json"
            with suppress(OSError, ValueError):
                self._cached = msgspec.json.decode(
                    self._path.read_bytes(), type=dict[str, str | None]
                )

    async def resolve(self, item: Any, about: str) -> str | None:
        settings = self._settings
        if settings is None:
            return as_text(item).strip()
        found = settings.known.get(settings.name_of(item))
        if found is not None or not settings.hook:
            return found
        item = settings.matched_fields(item)
        key = jsonio.canonical(item).decode()
        async with self._asking:
            if key not in self._cached:
                answer = await self._hooks.ask(settings.hook, {"item": item}, about)
                if answer is not None and type(answer) not in (str, int):
                    raise wrong_answer(settings.hook, about, answer, "an id, or null for none")
                self._cached[key] = None if answer is None else str(answer)
                self._has_unsaved = True
        return self._cached[key]

    def save(self) -> None:
        """Only after the hook has ended cleanly, since a stray line shifts all its answers."""
        if self._has_unsaved:
            write_whole(self._path, jsonio.encode(self._cached))
