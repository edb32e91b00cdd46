"""Chooses each call's behaviour, so that a scenario and its seed give the same run every time."""

from collections.abc import Iterator, Sequence
from random import Random

from understudy.gateway.simulator.behaviour import Behaviour
from understudy.gateway.simulator.prompt import Prompt
from understudy.gateway.simulator.scenario import Model, Rule, Sometimes


class BehaviourChooser:
    """One model, with its place in its script and in its shuffled blocks."""

    def __init__(self, model: Model, seed: str) -> None:
        self.model = model
        self._latency_random = Random(f"{seed}/latency")
        self._script = iter(model.script)
        self._deck = _deal(model.sometimes, Random(seed))
        self._rules = [
            (rule, _deal(rule.sometimes, Random(f"{seed}/{position}")))
            for position, rule in enumerate(model.rules)
        ]

    def next_behaviour(self, prompt: Prompt) -> Behaviour:
        behaviour: Behaviour = self.model
        deck = self._deck
        for rule, own_deck in self._rules:
            if _matches(rule, prompt):
                behaviour = behaviour.overlaid(rule)
                if "sometimes" in rule.model_fields_set:
                    deck = own_deck
                break
        layer = next(self._script, None) or next(deck)
        return behaviour.overlaid(layer) if layer else behaviour

    def draw_latency_s(self, behaviour: Behaviour) -> float:
        return behaviour.latency_ms.draw_ms(self._latency_random) / 1000


def _deal(shares: Sequence[Sometimes], random: Random) -> Iterator[Sometimes | None]:
    block: list[Sometimes | None] = [share for share in shares for _ in range(share.percent)]
    block += [None] * (100 - len(block))
    while True:
        random.shuffle(block)
        yield from block


def _matches(rule: Rule, prompt: Prompt) -> bool:
    return all(text.casefold() in prompt.last_user_text for text in rule.when) and all(
        text.casefold() in prompt.all_text for text in rule.when_anywhere
    )
