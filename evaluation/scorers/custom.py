"""The user's own scorer, as a Python function or a command."""

import msgspec
from pydantic import Field

from understudy.evaluation.scorers.base import (
    NOT_APPLICABLE,
    Score,
    Scorer,
    Services,
    could_not_score,
)
from understudy.evaluation.suites.cases import MISSING
from understudy.evaluation.suites.hooks import Hook, wrong_answer
from understudy.evaluation.suites.transcript import Transcript, arguments_of

_EXPECTED = 'a score from 0 to 1, true, false, null, {"score", "note"} or {"error"}'


class Custom(Scorer):
    hook: Hook = Field(description="Gives a score for `case`, `text`, `output` and the rest")

    async def score(self, transcript: Transcript, services: Services) -> Score:
        question = {
            "case": transcript.case.fields,
            "text": transcript.answer.text,
            "output": None if transcript.document is MISSING else transcript.document,
            "tool_calls": [
                {"name": call.name, "arguments": arguments_of(call)}
                for call in transcript.tool_calls
            ],
            "turns": msgspec.to_builtins(transcript.turns),
        }
        answer = await services.ask(self.hook, question)
        given = answer if isinstance(answer, dict) else {"score": answer}
        if given.get("error"):
            return could_not_score(str(given["error"]))
        value, note = given.get("score", MISSING), str(given.get("note") or "")
        if value is None:
            return NOT_APPLICABLE
        if not (isinstance(value, int | float) and 0 <= value <= 1):
            raise wrong_answer(self.hook, f"case {transcript.case.id}", answer, _EXPECTED)
        return self.graded(float(value), note)
