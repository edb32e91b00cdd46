"""A trial's pairs for a person to read, so that a verdict can be checked by eye: those that count
against the candidate, any others that are asked for, and one pair whole."""

import sys
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.gate.checks import run_pair_checks
from understudy.evaluation.gate.coverage import samples_of_site
from understudy.evaluation.gate.evidence import Evidence, Finding, Mask
from understudy.evaluation.gate.report import Offender, ShownAnswer
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.marks import load_reasoning
from understudy.evaluation.trials.trial import (
    Pair,
    PairText,
    Side,
    Trial,
    load_pair,
    load_pairs,
    load_texts,
)
from understudy.evaluation.units import shortened
from understudy.policies import jsonio
from understudy.policies.answers import Answer, Outcome
from understudy.policies.config.policy import Policy
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS

ANY_CHECK, NO_CHECK = "any", "none"
_MOST_CHARACTERS = 2000
_WEIGHTS = {Verdict.FAIL: 10_000, Verdict.INCONCLUSIVE: 100, Verdict.PASS: 1}


class PairFilter(Struct, frozen=True):
    """Each is blank for all pairs."""

    # One that the pair counts against the candidate on, or `ANY_CHECK` or `NO_CHECK`.
    check: str = ""
    # The candidate's.
    outcome: str = ""
    site: str = ""


class TrialPairs:
    """How much each pair counts against the candidate, on each check."""

    def __init__(self, evidence: Evidence, findings: list[Finding]) -> None:
        self._evidence = evidence
        self._findings = findings
        self._weights = np.zeros((len(findings), len(evidence.pairs)))
        for row, finding in zip(self._weights, findings, strict=True):
            own_order = np.linspace(1.5, 1, len(finding.offenders))
            row[list(finding.offenders)] = _WEIGHTS[finding.check.verdict] * own_order
        totals = self._weights.sum(axis=0)
        offending = np.flatnonzero(totals)
        # Positions in `Evidence.pairs`. Those behind a fail come first.
        self.worst_first: list[int] = offending[
            np.argsort(-totals[offending], kind="stable")
        ].tolist()

    @classmethod
    def of_trial(cls, store: Store, policy: Policy, trial: Trial) -> "TrialPairs":
        """Of one that has ended too, by today's margins."""
        variants, pairs = (trial.incumbent, trial.candidate), load_pairs(store, trial)
        evidence = Evidence(store, trial.route, policy, *variants, trial, pairs)
        return cls(evidence, run_pair_checks(evidence))

    @property
    def checks(self) -> list[str]:
        return [finding.check.name for finding in self._findings if len(finding.offenders)]

    @property
    def sites(self) -> list[str]:
        return [site.name for finding in self._findings for site, *_ in finding.sites]

    def one(self, sample_id: int, now: float) -> Offender | None:
        """With nothing cut. It may have been scored out of turn, and so count for nothing yet."""
        evidence = self._evidence
        found = [at for at, it in enumerate(evidence.pairs) if it.sample_id == sample_id]
        pair = evidence.trial and load_pair(evidence.store, evidence.trial, sample_id)
        checks = self._checks_at(found[0]) if found else []
        return self._quoted([(pair, checks)], now, sys.maxsize)[0] if pair else None

    def select(self, wanted: PairFilter) -> list[int]:
        """The worst first where a check is asked for, and otherwise the newest."""
        evidence = self._evidence
        chosen: Mask = np.ones(len(evidence.pairs), np.bool_)
        if wanted.outcome:
            chosen &= evidence.candidate.ended_in([it for it in Outcome if it == wanted.outcome])
        if wanted.site and evidence.trial:
            its = samples_of_site(evidence.store, evidence.trial, wanted.site)
            chosen &= np.array([pair.sample_id in its for pair in evidence.pairs], np.bool_)
        if wanted.check in ("", NO_CHECK):
            chosen[self.worst_first if wanted.check else []] = False
            return list(np.flatnonzero(chosen)[::-1].tolist())
        rows = [wanted.check in (ANY_CHECK, it.check.name) for it in self._findings]
        chosen &= self._weights[rows].any(axis=0)
        return [position for position in self.worst_first if chosen[position]]

    def quoted(self, positions: Sequence[int], now: float) -> list[Offender]:
        pairs = [(self._evidence.pairs[at], self._checks_at(at)) for at in positions]
        return self._quoted(pairs, now, _MOST_CHARACTERS)

    def _checks_at(self, position: int) -> list[str]:
        return [
            self._findings[row].check.name for row in np.flatnonzero(self._weights[:, position])
        ]

    def _quoted(self, pairs: list[tuple[Pair, list[str]]], now: float, most: int) -> list[Offender]:
        evidence = self._evidence
        if not (trial := evidence.trial):
            return []
        texts = load_texts(evidence.store, trial, [pair.sample_id for pair, _ in pairs], now)
        # A judge's reasoning may quote the text, so it is hidden with it.
        reasoning = {
            it.check.name: load_reasoning(evidence.store, trial, judge.fingerprint, list(texts))
            for it in self._findings
            if (judge := it.judge)
        }
        found = []
        for pair, checks in pairs:
            text = texts.get(pair.sample_id)
            answers = (text.incumbent, text.candidate) if text else (None, None)
            old = _shown(trial.incumbent, pair.incumbent, text, answers[0], most)
            new = _shown(trial.candidate, pair.candidate, text, answers[1], most)
            if reasoning.keys() & checks:
                new = replace(new, faults=(*new.faults, "The judge finds it the worse of the two."))
            found.append(
                Offender(
                    pair.sample_id,
                    pair.sampled_at,
                    checks,
                    shortened(_last_question(text), most) if text else None,
                    old,
                    new,
                    {
                        name: shortened(said[pair.sample_id], most)
                        for name, said in reasoning.items()
                        if pair.sample_id in said
                    },
                )
            )
        return found


def _last_question(text: PairText) -> str:
    said = list(FORMATS[text.format].user_messages(text.request))
    return next(filter(None, reversed(said)), None) or jsonio.encode(text.request).decode()


def _shown(
    variant: Variant, side: Side, text: PairText | None, answer: Answer | None, most: int
) -> ShownAnswer:
    if not (text and answer):
        return ShownAnswer(side.outcome, side.latency_ms, None, side.faults)
    parts = [answer.text, answer.refusal]
    parts += [f"{call.name}({call.arguments})" for call in answer.tool_calls]
    parts.append(answer.failure.message if answer.failure else "")
    faults = side.faults
    # Only where the answer as given was invalid: a stand-in for a name can break a schema too.
    if side.outcome is Outcome.INVALID or False in (side.schema_valid, side.tool_calls_valid):
        # Slow to import, and most reports have no such pair.
        from understudy.evaluation.scoring.validity import explain_invalid

        wire, sent = FORMATS[text.format], text.request
        if variant.response_schema:
            sent = wire.with_response_schema(sent, variant.response_schema)
        faults += tuple(explain_invalid(wire, sent, answer))
    said = shortened("\n".join(filter(None, parts)), most)
    return ShownAnswer(side.outcome, side.latency_ms, said, faults)
