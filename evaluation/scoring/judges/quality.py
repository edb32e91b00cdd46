"""The built-in judge, and the controls that show whether it can see a bad answer.

It has no labelled examples, and a judge that sees nothing calls every pair a tie. So it is also
asked, in just the same words, to compare a real answer with a copy that we have spoiled.
"""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from random import Random

from msgspec.structs import replace

from understudy.evaluation.scoring.judges.judge import Judge, JudgeSettings
from understudy.policies import jsonio
from understudy.policies.answers import Answer, answer_json
from understudy.policies.config.route import Route
from understudy.policies.config.services import Upstream, VariantSettings
from understudy.policies.routing import Variant

QUALITY = "quality"

_RUBRIC = """\
Prefer an answer only if the other one serves the user materially worse. That is so when it is \
wrong, gives a wrong number, name or id, calls the wrong tool or passes it wrong arguments, is \
about something else, declines or apologises where the other helps, breaks an instruction that \
matters, or stops before it has answered.
Differences of wording, tone, order, layout or length are a tie. So are two answers that are both \
acceptable, and two that are equally bad. Names and numbers in the request may be stand-ins: take \
them as given."""

# Not the 0 and 8 of a confidence of 0.8.
_NUMBER = re.compile(r"(?<![\w.\\])(?!0\.)[A-Za-z]{0,8}[-_#]?\d+(?:,\d{3}|\.\d+)*(?![\w.]*\w)")
# In an answer this short, any number is the point of it.
_TERSE_CHARACTERS = 80
_LONG_CHARACTERS = 1000


class Control(StrEnum):
    ANOTHER_ANSWER = "another_answer"
    # To another request with media, which only a judge that looks at it can tell.
    ANOTHER_MEDIA_ANSWER = "another_media_answer"
    HALF_AN_ANSWER = "half_an_answer"
    CHANGED_NUMBER = "changed_number"
    # Of one of the route's longest answers, which only a judge that reads to the end can tell.
    LOST_ENDING = "lost_ending"


def quality_judge(
    route: Route, upstreams: Mapping[str, Upstream], incumbent: Variant, candidate: Variant
) -> Judge | None:
    """None where it is off, or the route's own judges replace it."""
    settings = route.gate.quality
    if settings == "off" or (route.gate.judges and not settings.model):
        return None
    model = settings.model or _default_model(route, upstreams, incumbent, candidate)
    rules = JudgeSettings(type="pairwise", model=model, rubric=_RUBRIC, max_output_tokens=4096)
    return Judge(Path("gate.quality"), rules, model.named(model.model), needs_controls=True)


def _default_model(
    route: Route, upstreams: Mapping[str, Upstream], incumbent: Variant, candidate: Variant
) -> VariantSettings:
    """One that already gets the route's traffic, and if possible has no answer of its own lab's
    to favour."""

    def can_judge(variant: Variant) -> bool:
        upstream = upstreams[variant.upstream]
        has_price = upstream.is_openrouter or variant.model in upstream.prices
        return has_price and variant.lab not in (incumbent.lab, candidate.lab)

    chosen = next(filter(can_judge, map(route.variant, route.fallback)), incumbent)
    # Its other parameters were set for the route's task. This one holds its privacy limits.
    params = {key: value for key, value in chosen.params.items() if key == "provider"}
    return VariantSettings(model=chosen.model, upstream=chosen.upstream, params=params)


def are_the_same(one: Answer, other: Answer) -> bool:
    """But for spacing at the ends, the layout of JSON, and the ids and order of tool calls."""
    return not (one.has_media or other.has_media) and _substance(one) == _substance(other)


def _substance(answer: Answer) -> tuple[bytes, list[tuple[str, bytes]]]:
    calls = [(call.name, _plain(call.arguments or "{}")) for call in answer.tool_calls]
    return _plain(answer.text), sorted(calls)


def _plain(text: str) -> bytes:
    try:
        return jsonio.canonical(answer_json(text))
    except (ValueError, RecursionError):
        return text.strip().encode()


def spoil(
    answer: Answer,
    request: str,
    others: Mapping[Control, Sequence[Answer]],
    kinds: Sequence[Control],
    random: Random,
) -> tuple[Control, Answer] | None:
    """A worse answer, of the first of `kinds` that this one allows."""
    for kind in kinds:
        if kind is Control.HALF_AN_ANSWER:
            copy = _cut(answer, 1 / 2)
        elif kind is Control.LOST_ENDING:
            is_long = _is_among_longest(answer, others.get(Control.ANOTHER_ANSWER, ()))
            copy = _cut(answer, 3 / 4) if is_long else None
        elif kind is Control.CHANGED_NUMBER:
            copy = _with_changed_number(answer, request, random)
        else:
            different = [it for it in others.get(kind, ()) if not are_the_same(it, answer)]
            copy = random.choice(different) if different else None
        if copy:
            return kind, copy
    return None


def _is_among_longest(answer: Answer, others: Sequence[Answer]) -> bool:
    def length(it: Answer) -> int:
        return len(it.tool_calls[0].arguments if it.tool_calls else it.text)

    longer = sum(length(it) > 1.25 * length(answer) for it in others)
    return length(answer) >= _LONG_CHARACTERS and longer <= len(others) / 10


def _cut(answer: Answer, share: float) -> Answer | None:
    if calls := answer.tool_calls:
        arguments = calls[0].arguments[: int(len(calls[0].arguments) * share)]
        return replace(answer, tool_calls=(replace(calls[0], arguments=arguments),))
    text = answer.text.strip()
    if not (kept := text[: int(len(text) * share)].rstrip()):
        return None
    # Cut after a whole sentence, it could be taken for a brief answer.
    return replace(answer, text=kept[:-2] if kept.endswith((".", "!", "?")) else kept)


def _with_changed_number(answer: Answer, request: str, random: Random) -> Answer | None:
    """One that the request gives, or else one that a tool acts on or that is the whole answer.
    Others may well not matter."""
    calls = answer.tool_calls
    text = calls[0].arguments if calls else answer.text
    given = set(map(_value, _NUMBER.findall(request)))
    found = list(_NUMBER.finditer(text))
    grounded = [it for it in found if _value(it[0]) in given and (calls or len(it[0]) > 1)]
    is_terse = len(text) <= _TERSE_CHARACTERS and not text.lstrip().startswith("{")
    if not (numbers := grounded or (found if calls or is_terse else [])):
        return None
    number = random.choice(numbers)
    other = re.sub(r"\d", lambda digit: str(int(digit[0]) % 9 + 1), number[0])
    if not grounded and other[0].isdigit():
        # With nothing to check it against, only a gross change is surely worse.
        other = f"999{other}"
    changed = text[: number.start()] + other + text[number.end() :]
    if calls:
        return replace(answer, tool_calls=(replace(calls[0], arguments=changed), *calls[1:]))
    return replace(answer, text=changed)


def _value(number: str) -> str:
    """$1,200.00 is the 1200 of a tool's arguments."""
    plain = number.replace(",", "")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
