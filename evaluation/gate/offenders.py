"""The pairs that count against the candidate, so that a verdict can be checked by eye."""

import numpy as np

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding
from understudy.evaluation.gate.report import Offender, ShownAnswer
from understudy.evaluation.gate.wording import shortened
from understudy.evaluation.judges.marks import load_reasoning
from understudy.evaluation.shadow.trials import PairText, Side, load_texts
from understudy.evaluation.statistics.verdict import Verdict
from understudy.policies import jsonio
from understudy.policies.answers import Answer
from understudy.policies.wire import FORMATS

_MOST_CHARACTERS = 2000
_WEIGHTS = {Verdict.FAIL: 10_000, Verdict.INCONCLUSIVE: 100, Verdict.PASS: 1}


def worst_pairs(
    evidence: Evidence, findings: list[Finding], most: int, now: float
) -> tuple[list[Offender], int]:
    """The worst `most`, and how many there are in all. Those behind a fail come first."""
    blame = np.zeros((len(findings), len(evidence.pairs)))
    for row, finding in zip(blame, findings, strict=True):
        own_order = np.linspace(1.5, 1, len(finding.offenders))
        row[list(finding.offenders)] = _WEIGHTS[finding.check.verdict] * own_order
    totals = blame.sum(axis=0)
    offending = np.flatnonzero(totals)
    worst = offending[np.argsort(-totals[offending], kind="stable")[:most]].tolist()
    sample_ids = [evidence.pairs[position].sample_id for position in worst]
    texts = load_texts(evidence.store, evidence.trial, sample_ids, now) if evidence.trial else {}
    # A judge's reasoning may quote the text, so it is hidden with it.
    reasoning = {
        finding.check.name: load_reasoning(
            evidence.store, evidence.trial, finding.judging.judge.fingerprint, list(texts)
        )
        for finding in findings
        if finding.judging and evidence.trial
    }

    offenders = []
    for position in worst:
        pair = evidence.pairs[position]
        text = texts.get(pair.sample_id)
        offenders.append(
            Offender(
                pair.sample_id,
                pair.sampled_at,
                [findings[row].check.name for row in np.flatnonzero(blame[:, position])],
                _request_text(text) if text else None,
                _replay(pair.incumbent, text.incumbent if text else None),
                _replay(pair.candidate, text.candidate if text else None),
                {
                    name: shortened(said[pair.sample_id], _MOST_CHARACTERS)
                    for name, said in reasoning.items()
                    if pair.sample_id in said
                },
            )
        )
    return offenders, len(offending)


def _request_text(text: PairText) -> str:
    said = list(FORMATS[text.format].user_messages(text.request))
    return shortened(said[-1] if said else jsonio.encode(text.request).decode(), _MOST_CHARACTERS)


def _replay(side: Side, answer: Answer | None) -> ShownAnswer:
    if answer is None:
        return ShownAnswer(side.outcome, side.latency_ms, None)
    parts = [answer.text, answer.refusal]
    parts += [f"{call.name}({call.arguments})" for call in answer.tool_calls]
    parts.append(answer.failure.message if answer.failure else "")
    text = shortened("\n".join(filter(None, parts)), _MOST_CHARACTERS)
    return ShownAnswer(side.outcome, side.latency_ms, text)
