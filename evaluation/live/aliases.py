"""Notices when an alias such as `~lab/model-latest` begins to be answered by another model."""

from msgspec import Struct

from understudy.policies.routing import is_same_model

# Both models answer for a moment, and one odd name must not move a ledger.
_ANSWERS_IN_A_ROW = 3


class AliasTarget(Struct):
    model: str
    # What it stood for until `moved_at`.
    before: str = ""
    moved_at: float = 0
    # Another model that has given the latest answers.
    rival: str = ""
    rival_answers: int = 0

    def observe(self, model: str, at: float) -> bool:
        """Takes the model of one answer. Returns whether the alias has now moved."""
        if model == self.model or is_same_model(model, self.model):
            self.rival, self.rival_answers = "", 0
            return False
        self.rival_answers = self.rival_answers + 1 if is_same_model(model, self.rival) else 1
        self.rival = model
        if self.rival_answers < _ANSWERS_IN_A_ROW:
            return False
        self.before, self.model, self.moved_at = self.model, model, at
        self.rival, self.rival_answers = "", 0
        return True
