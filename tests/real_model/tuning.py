"""`tune`, with the small model as the one tuned, the proposer and the reviewer."""

import json

from tests.real_model.checks import expect
from tests.real_model.stage import INCUMBENT, ROUTE

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Peru": "Lima",
    "Egypt": "Cairo",
    "Kenya": "Nairobi",
    "Norway": "Oslo",
    "Germany": "Berlin",
    "Greece": "Athens",
    "Russia": "Moscow",
    "Cuba": "Havana",
    "Poland": "Warsaw",
    "Ireland": "Dublin",
    "Portugal": "Lisbon",
    "Austria": "Vienna",
    "Iran": "Tehran",
    "Thailand": "Bangkok",
    "Chile": "Santiago",
    "Hungary": "Budapest",
    "China": "Beijing",
}
# The prompt does not say that the city alone is wanted, which the misses show.
SUITE = {
    "cases": "capitals.jsonl",
    "request": {"system": "You teach geography.", "params": {"temperature": 0, "max_tokens": 12}},
    "scorers": {"city": "equals"},
}
FOUND, NOT_FOUND = 0, 1


def tune(stage):
    """Either outcome will do, if the report and the files agree with it."""
    folder = stage.gateway.folder
    cases = (
        {"id": country, "input": f"What is the capital of {country}?", "expected": city}
        for country, city in CAPITALS.items()
    )
    (folder / "capitals.jsonl").write_text("\n".join(map(json.dumps, cases)))
    (folder / "capitals.yaml").write_text(json.dumps(SUITE))
    flags = "--route", ROUTE, "--max-cost", "1", "--proposals", "3"
    report = stage.read("tune", "capitals.yaml", INCUMBENT, *flags, exits=(FOUND, NOT_FOUND))
    tuned, files = report["tuned"], list(folder.glob("prompts/*"))
    expect(tuned["proposals"] or tuned["before"] == 1, f"It missed, and proposed nothing: {tuned}")
    expect(len(files) == (3 if tuned["prompt"] else 0), f"It wrote {files} for {tuned}.")
    return (
        f"Tuned with {tuned['proposals']} proposals, of which it refused {tuned['refusals']}. On "
        f"{tuned['held_out']} unseen cases the score was {tuned['before']}, and with the best "
        f"prompt {tuned['after']}. The prompt written: {tuned['prompt']!r}"
    )
