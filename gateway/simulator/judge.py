"""Plays the gate's built-in judge. It can tell a bad answer because it heard every model give
theirs: a bad one was marked `wrong`, or is one that no model gave to that request."""

import re
from collections import OrderedDict
from random import Random

from understudy.gateway.simulator.generation import Generation, PartKind
from understudy.gateway.simulator.prompt import Prompt
from understudy.policies import jsonio

_MOST_REQUESTS = 20_000
_MOST_ANSWERS = 50
_RUBRIC = "serves the user materially worse"
_BLOCK = r"<(\w+):{0}>\n(.*?)\n</\1:{0}>"
_TAGS = re.compile(r"</?\w+:\w+>")
_CHOICES = ("A", "B", "tie")


def asks_for_a_verdict(prompt: Prompt) -> bool:
    return bool(prompt.json_format) and _RUBRIC in prompt.all_text


class SimulatedJudge:
    def __init__(self, seed: int) -> None:
        self._random = Random(f"{seed}/judge")
        # By the user's last words and then the answer, both hashed: whether it was wrong.
        self._heard: OrderedDict[int, dict[int, bool]] = OrderedDict()

    def hear(self, prompt: Prompt, generation: Generation, is_wrong: bool) -> None:
        said = "".join(
            f"{part.tool_name}({part.text})" if part.kind is PartKind.TOOL_CALL else part.text
            for part in generation.parts
            if part.kind is not PartKind.REASONING
        )
        answers = self._heard.setdefault(_key(prompt.last_user_text), {})
        if len(answers) < _MOST_ANSWERS:
            answers[_key(said)] = is_wrong
        if len(self._heard) > _MOST_REQUESTS:
            self._heard.popitem(last=False)

    def verdict(self, prompt: Prompt, error_percent: float) -> str:
        """As JSON. An error is one of the two other verdicts."""
        material = prompt.last_user_text
        asked = (self._heard.get(_key(text)) for text in reversed(_blocks(material, "user")))
        heard = next(filter(None, asked), {})
        a, b = (heard.get(_key("".join(_blocks(material, f"answer_{it}"))), True) for it in "ab")
        prefer = "tie" if a == b else "B" if a else "A"
        if self._random.random() * 100 < error_percent:
            prefer = self._random.choice([each for each in _CHOICES if each != prefer])
        reasoning = {"A": "B is wrong.", "B": "A is wrong.", "tie": "Neither is worse."}[prefer]
        return jsonio.encode({"reasoning": reasoning, "prefer": prefer}).decode()


def _blocks(material: str, name: str) -> list[str]:
    return [text for _, text in re.findall(_BLOCK.format(name), material, re.DOTALL)]


def _key(text: str) -> int:
    return hash("".join(_TAGS.sub("", text.casefold()).replace("[media, attached]", "").split()))
