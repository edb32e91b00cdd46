"""The `quality` rows of `simulate_gate`."""

import math

import numpy as np

from understudy.evaluation.gate.judges import trust_in
from understudy.evaluation.scoring.judges.quality import Control
from understudy.evaluation.statistics.paired import compare_differences
from understudy.evaluation.statistics.verdict import Verdict
from understudy.policies.config.trials import GateSettings

GATE = GateSettings()
MARGIN = GATE.judge_margin_points / 100
PAIRS = 3000
# The evaluator looks again after about this many pairs.
LOOK_EVERY = 4

# Asked in both orders: how often it finds an answer the worse, calls a tie, or finds it the better.
# First where that answer is worse, and then where the two are equal. The models' rates are counted
# from the verdicts published with LLMBar (Zeng et al., 2023), on its Natural set.
NOISE = (0.15, 0.7, 0.15)
GPT_4 = (0.93, 0.05, 0.02), NOISE
CHATGPT = (0.67, 0.29, 0.04), NOISE
FALCON = (0.50, 0.48, 0.02), NOISE
# To pick the first in both orders is a tie too.
ALWAYS_TIES = ALWAYS_FIRST = (0, 1, 0), (0, 1, 0)
AT_RANDOM = (0.25, 0.5, 0.25), (0.25, 0.5, 0.25)


def verdicts(rng, judge, worse_share, size=PAIRS):
    on_worse, on_equal = (rng.choice([1.0, 0, -1], size, p=rates) for rates in judge)
    return np.where(rng.random(size) < worse_share, on_worse, on_equal)


def trust(rng, judge):
    """The verdict on the judge, and the controls that brought it. Each pair has one."""
    kinds = [Control.ANOTHER_ANSWER, Control.HALF_AN_ANSWER, Control.CHANGED_NUMBER] * 60
    scores = list(zip(kinds, verdicts(rng, judge, 1, len(kinds)).tolist(), strict=True))
    for pairs in range(LOOK_EVERY, len(scores), LOOK_EVERY):
        verdict, _ = trust_in(scores[:pairs], GATE.confidence)
        if verdict is not Verdict.INCONCLUSIVE:
            return verdict, scores[:pairs]
    raise AssertionError("The controls should have an end")


def quality_ever_passes(rng, judge, worse_share):
    check = compare_differences(verdicts(rng, judge, worse_share), MARGIN, GATE.confidence)
    return check.first_passed_at is not None and trust(rng, judge)[0] is Verdict.PASS


def pairs_to_fail_quality(rng, judge, worse_share):
    check = compare_differences(verdicts(rng, judge, worse_share, 500), MARGIN, GATE.confidence)
    verdict, controls = trust(rng, judge)
    if check.verdict is not Verdict.FAIL:
        return math.inf
    is_heard = verdict is Verdict.PASS or check.decided_at <= len(controls)
    return check.decided_at if is_heard else math.inf


def pairs_to_prove(rng, judge):
    verdict, controls = trust(rng, judge)
    return len(controls) if verdict is Verdict.PASS else math.inf
