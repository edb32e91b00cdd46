"""A model with all that shapes its answers, so that no edit reaches users under an old verdict."""

import hashlib
from functools import cached_property

from msgspec import Struct

from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

OPENROUTER = "openrouter"


class Variant(Struct, frozen=True, dict=True):
    name: str
    model: str
    upstream: str = OPENROUTER
    params: JsonObject = {}
    system_prompt: str | None = None
    # {"name", "strict", "schema"}
    response_schema: JsonObject | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Stored in ledgers, so it must never change. A new name is the same variant."""
        parts = [self.model, self.upstream, self.params, self.system_prompt, self.response_schema]
        return hashlib.sha256(jsonio.canonical(parts)).hexdigest()[:16]

    @cached_property
    def lab(self) -> str:
        author, slash, _ = self.model.removeprefix("~").partition("/")
        return author if slash else self.upstream
