"""What the book finder's users ask, and the simulated models that answer them."""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import NamedTuple

from understudy.gateway.simulator import Scenario
from understudy.policies.jsonio import JsonObject

PRIMARY, FALLBACK = "sim-north/trusted", "sim-south/backup"
CHEAP, FICKLE, GOOD = "sim-east/cheap", "sim-west/fickle", "sim-west/good"

FLUENT = "sim-east/fluent"
NO_BOOKS: JsonObject = {"recommendations": []}

_CLEAR_CLUES = {
    "a captain hunts a white whale": "Moby-Dick",
    "a student builds a creature and flees from it": "Frankenstein",
    "a portrait ages while its sitter stays young": "The Picture of Dorian Gray",
    "a governess hears laughter in the attic": "Jane Eyre",
    "a boy finds a pirate's map": "Treasure Island",
    "a salesman wakes up as an insect": "The Metamorphosis",
    "a sled dog answers the wilderness": "The Call of the Wild",
    "a gentleman bets that he can circle the globe": "Around the World in Eighty Days",
}
_VAGUE_CLUES = {
    "the cover was green and something sad happens": "The Wind in the Willows",
    "there may have been a lighthouse or a train": "The Railway Children",
}
_OPENINGS = (
    "A book where",
    "Looking for a novel:",
    "All I recall is that",
    "Which story has it that",
)
_VAGUE_IN_100 = 22


class Search(NamedTuple):
    text: str
    user: str
    wanted: str


def searches() -> Iterator[Search]:
    """No two are alike, since a trial counts a repeated request once."""
    random, numbers = Random(7), count(1)
    while True:
        block = [_VAGUE_CLUES] * _VAGUE_IN_100 + [_CLEAR_CLUES] * (100 - _VAGUE_IN_100)
        random.shuffle(block)
        for clues in block:
            clue, number = random.choice(list(clues)), next(numbers)
            text = f"{random.choice(_OPENINGS)} {clue}. About {120 + number} pages."
            yield Search(text, f"reader-{number}", clues[clue])


def _books(title: str) -> JsonObject:
    return {"recommendations": [{"title": title}]}


def _model(median_ms: int, usd_per_million: float, *, guesses: bool = True) -> JsonObject:
    """It knows every clear clue. On a vague one it guesses wrongly, or else gives no books."""
    return {
        "latency_ms": {"median": median_ms, "p95": 2 * median_ms},
        "price": {"prompt": usd_per_million, "completion": 4 * usd_per_million},
        "json": _books("Middlemarch") if guesses else NO_BOOKS,
        "rules": [
            {"when": clue, "json": _books(title), "sometimes": []}
            for clue, title in _CLEAR_CLUES.items()
        ],
        "sometimes": [{"percent": 9, "json": NO_BOOKS}],
    }


MODELS = {
    PRIMARY: _model(40, 3),
    FALLBACK: _model(60, 2),
    CHEAP: _model(20, 0.2, guesses=False),
    FICKLE: _model(30, 1),
    GOOD: _model(30, 0.8),
    FLUENT: _model(20, 0.3) | {"rules": [], "json": _books("The Great Gatsby"), "wrong": True},
}


def open_scenario() -> Scenario:
    """Any model id answers, and the catalog has a few cheaper ones for `scout` to find."""

    def priced(usd_per_million: float) -> JsonObject:
        return {"price": {"prompt": usd_per_million, "completion": 4 * usd_per_million}}

    listed = {
        CHEAP: priced(0.05) | {"sometimes": [{"percent": 60, "fault": "blank"}]},
        FLUENT: priced(0.1) | {"text": "Bananas are yellow.", "wrong": True},
        GOOD: priced(0.25),
        FALLBACK: priced(0.5),
    }
    return Scenario.model_validate({"models": {"*": {}, **listed}})


def scenario() -> Scenario:
    return Scenario.model_validate({"seed": 7, "models": MODELS})
