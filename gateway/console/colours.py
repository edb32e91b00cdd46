"""A variant keeps its colour on every page and replica, and through promotions and rollbacks."""

from collections.abc import Sequence

from understudy.policies.ledger.state import ChangeKind

# As many as theme.css defines.
COLOURS = 8
LETS_IN = (
    ChangeKind.ADOPTED,
    ChangeKind.OVERRIDDEN,
    ChangeKind.ADMITTED,
    ChangeKind.PROMOTED,
    ChangeKind.FORCED,
)


def assign_colours(shown: Sequence[str], let_in: Sequence[str | None]) -> dict[str, int]:
    """By fingerprint. Those that history has `let_in` count up from the first colour, in an order
    that never changes, and mere fallbacks count down from the last."""
    places = {key: place for place, key in enumerate(dict.fromkeys(let_in))}
    wishes = [(key, place) for key, place in places.items() if key and key in shown]
    others = [key for key in shown if key not in places]
    wishes += [(key, -1 - place) for place, key in enumerate(others)]
    colours: dict[str, int] = {}
    for key, wish in wishes:
        choices = [(wish + step) % COLOURS for step in range(COLOURS)]
        colours[key] = next((c for c in choices if c not in colours.values()), choices[0])
    return colours
