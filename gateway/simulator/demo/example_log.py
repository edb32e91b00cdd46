"""A made-up month of a book finder's requests, in the shape that LiteLLM logs them, so that
`samples import` can be tried by someone who has no log."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

from understudy.gateway.simulator.demo.searches import Search, searches
from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

_FIND = "Name the book. Reply as JSON, under `recommendations`."
_BLURB = "Write a blurb of one sentence for the shop's page. Give away nothing of the ending."
_SHELVE = "File the reader's request under the right shelf."
_SHELF_TOOL = {
    "type": "function",
    "function": {
        "name": "choose_shelf",
        "parameters": {"type": "object", "properties": {"shelf": {"type": "string"}}},
    },
}
_MONTH_S = 30 * 86_400
_USD_PER_TOKEN = 1e-6


def write_example_log(
    path: Path, model: str, now: float, *, rows: int = 1000, only_searches: bool = False
) -> None:
    """It has three call sites, or else only the first. Raises FileExistsError."""
    with path.open("xb") as file:
        file.writelines(
            jsonio.encode(row) + b"\n" for row in _rows(model, now, rows, only_searches)
        )


def _rows(model: str, now: float, rows: int, only_searches: bool) -> Iterator[JsonObject]:
    random = Random(7)
    for number, search in enumerate(islice(searches(), rows), 1):
        system, params, reply = _call(search, 0 if only_searches else random.random())
        messages = [{"role": "system", "content": system}, {"role": "user", "content": search.text}]
        prompt_tokens, completion_tokens = (len(jsonio.encode(it)) // 4 for it in (messages, reply))
        yield {
            "id": f"example-{number}",
            "call_type": "acompletion",
            "status": "success",
            "startTime": round(now - 86_400 - _MONTH_S * (1 - number / rows)),
            "model": model,
            "end_user": search.user,
            "messages": messages,
            "model_parameters": {"max_tokens": 200, **params},
            "response": {"choices": [{"message": reply, "finish_reason": "stop"}]},
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "response_cost": round((prompt_tokens + 4 * completion_tokens) * _USD_PER_TOKEN, 8),
        }


def _call(search: Search, draw: float) -> tuple[str, JsonObject, JsonObject]:
    """The system prompt, the parameters and the reply."""
    reply: JsonObject = {"role": "assistant", "content": None}
    if draw < 0.7:
        books = jsonio.encode({"recommendations": [{"title": search.wanted}]}).decode()
        return _FIND, {}, reply | {"content": books}
    if draw < 0.9:
        return _BLURB, {}, reply | {"content": f"{search.wanted} is a story to stay up late for."}
    function = {"name": "choose_shelf", "arguments": '{"shelf":"classics"}'}
    calls = [{"id": "call_1", "type": "function", "function": function}]
    return _SHELVE, {"tools": [_SHELF_TOOL]}, reply | {"tool_calls": calls}
