"""Judge files, and simulated judges that dislike any answer that begins with BAD."""

import json

from understudy.evaluation.scoring.judges.calibration import (
    calibrate_model,
    load_examples,
    save_calibration,
)
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.scoring.judges.verdicts import Judgement

JUDGE = "lab/judge"
EXAMPLES = [
    {"id": f"e{n}", "input": f"ask {n}", "answer": answer, "reference": reference, "label": label}
    for n, (answer, reference, label) in enumerate([("GOOD", "BAD", 1), ("BAD", "GOOD", 0)] * 5)
]


def says(reasoning="It is fine.", **verdict):
    return {"json": {"reasoning": reasoning, **verdict}}


FAIR = {
    "score": says(score=1) | {"rules": [{"when": "answer>\nBAD", **says("Wrong.", score=0)}]},
    "pass_fail": says(**{"pass": True})
    | {"rules": [{"when": "answer>\nBAD", **says("Wrong.", **{"pass": False})}]},
    "pairwise": says(prefer="tie")
    | {
        "rules": [
            {"when": ["answer_a>\nBAD", "answer_b>\nGOOD"], **says("A is wrong.", prefer="B")},
            {"when": ["answer_a>\nGOOD", "answer_b>\nBAD"], **says("B is wrong.", prefer="A")},
        ]
    },
}


def write_judge(folder, kind="score", *, examples=EXAMPLES, calibrated=True, **keys):
    """Writes `helpful.yaml`. Calibrated, it has the record of a judge that matched each label."""
    (folder / "examples.jsonl").write_text("".join(json.dumps(each) + "\n" for each in examples))
    settings = {"type": kind, "model": JUDGE, "rubric": "Be right.", "max_output_tokens": 100}
    path = folder / "helpful.yaml"
    path.write_text(json.dumps({**settings, "calibration": "examples.jsonl", **keys}))
    if calibrated:
        judge = load_judge(path)
        labelled = load_examples(judge)
        grades = [Judgement(example.label, "") for example in labelled]
        save_calibration(judge, labelled, [calibrate_model(judge, labelled, grades, 0)])
    return path
