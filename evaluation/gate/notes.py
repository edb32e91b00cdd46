"""What a reader needs before trusting a verdict: its caveats, and the pairs that count against
the candidate, so that it can be checked by eye."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from understudy.evaluation.gate.checks import TOOLS
from understudy.evaluation.gate.evidence import Evidence, Finding
from understudy.evaluation.gate.kinds import WHOLE_PROMPT
from understudy.evaluation.gate.report import Offender, ShownAnswer, SiteReport
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.samples.sample import UNDATED, SkipReason
from understudy.evaluation.samples.sites import described_features, described_traits
from understudy.evaluation.samples.storage import FromLogs, find_exchanges
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.trials.marks import load_reasoning
from understudy.evaluation.trials.trial import PairText, SampleCounts, Side, load_texts
from understudy.evaluation.units import logged_text, shortened
from understudy.policies import jsonio
from understudy.policies.answers import Answer
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.settings import describe
from understudy.policies.ledger.state import Change, ChangeKind
from understudy.policies.wire import FORMATS

_WHY_DRY = {
    SkipReason.USER_LIMIT: (
        "their users have given all the pairs that one user may. It needs more users. If `user` "
        "names a service, leave it out, or send each person's id in x-understudy-user."
    ),
    SkipReason.SAME_CONVERSATION: (
        "a conversation gives one pair. If unrelated requests share a session id, give each "
        "conversation its own."
    ),
    SkipReason.REPEAT: (
        "they repeat requests that it already has. If the route has no others, test these with a "
        "suite, and --accept the checks that stay open."
    ),
}
_MOST_CHARACTERS = 2000
_SITE_CHARACTERS = 100
_WEIGHTS = {Verdict.FAIL: 10_000, Verdict.INCONCLUSIVE: 100, Verdict.PASS: 1}


def not_measured(
    evidence: Evidence, findings: list[Finding], buckets: SampleCounts | None
) -> list[str]:
    gaps = []
    if not any(finding.measures_correctness for finding in findings):
        gaps.append("Correctness: a wrong answer in the right form passes every check here.")
    gaps += [gap for finding in findings for gap in finding.gaps]
    if not evidence.route.answer.requirement():
        gaps.append("Well-formed answers with nothing in them: `answer.requires` is not set.")
    if evidence.pairs and not any(finding.check.name == TOOLS for finding in findings):
        gaps.append("Choice of tool: no pair had one to compare.")
    if evidence.pairs and not evidence.streamed.any():
        gaps.append("Streaming: no sampled request was streamed.")
    if buckets and buckets.skipped:
        reasons = (f"{count:,} {why.replace('_', ' ')}" for why, count in buckets.skipped.items())
        gaps.append(f"Requests that were skipped: {', '.join(reasons)}.")
    return gaps


def lost_samples(buckets: SampleCounts | None, dry: SkipReason | None) -> Iterator[str]:
    if dry:
        yield f"The trial gets no pairs from its latest samples, since {_WHY_DRY[dry]}"
    if buckets and (unpaid := buckets.skipped.get(SkipReason.NO_CREDIT)):
        yield (
            f"{unpaid:,} samples were skipped, since one model's replays were refused for lack of "
            "credit. Add credit, or raise the key's limit."
        )


def cut_pairs(evidence: Evidence) -> Iterator[str]:
    if cut := int(evidence.was_cut.sum()):
        shadow = evidence.route.shadow
        value = f" (now {shadow.max_output_tokens})" if shadow else ""
        yield (
            f"Our own output limit cut {cut:,} of the pairs. They count against a pass and never "
            f"towards a fail. Raise routes.{evidence.route_name}.shadow.max_output_tokens{value}. "
            "A trial that is still undecided then begins anew."
        )


def imported_pairs(evidence: Evidence) -> FromLogs | None:
    times = [pair.logged_at for pair in evidence.pairs if pair.logged_at is not None]
    dated = [at for at in times if at != UNDATED]
    return (
        FromLogs(len(times), min(dated, default=None), max(dated, default=None)) if times else None
    )


def from_logs(evidence: Evidence, imported: FromLogs | None, now: float) -> Iterator[str]:
    if imported:
        some = (
            "The" if imported.count == len(evidence.pairs) else f"In {imported.count:,} pairs, the"
        )
        age = logged_text(imported.first_logged_at, imported.last_logged_at, now)
        yield f"{some} evidence is imported, from requests {age}. Today's may differ."


def shared_risk(evidence: Evidence) -> Iterator[str]:
    if evidence.risk_share < 1:
        risk = (1 - evidence.route.gate.confidence) * evidence.risk_share
        yield (
            "The models that `scout` tries share one chance of a false pass. This one's part is "
            f"1 in {1 / risk:,.0f}, and its upper bounds are widened to match."
        )


def moved_goalposts(evidence: Evidence, unrecorded: list[Change]) -> Iterator[str]:
    """The stated confidence holds only for margins that were chosen before the pairs were seen."""
    if not (evidence.trial and evidence.pairs):
        return
    recorded = history(evidence.store, evidence.route_name, kinds=[ChangeKind.GATE_CHANGED])
    since = [change for change in recorded if change.at >= evidence.trial.started_at]
    net: JsonObject = {}
    for change in since + [each for each in unrecorded if each.kind is ChangeKind.GATE_CHANGED]:
        for key, values in change.evidence.items():
            net.setdefault(key, dict(values))["after"] = values["after"]
    if moved := {key: values for key, values in net.items() if values["before"] != values["after"]}:
        yield (
            f"The gate was changed after this trial began: {describe(moved)}. The stated "
            "confidence does not cover settings that were chosen with the pairs in view."
        )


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


def described_sites(
    evidence: Evidence, findings: list[Finding], now: float, *, with_text: bool
) -> list[SiteReport]:
    described = []
    for report, sample_id, own in (site for finding in findings for site in finding.sites):
        text = None
        for _, exchange, _ in find_exchanges(evidence.store, [sample_id] * with_text, now):
            wire, request = FORMATS[exchange.format], exchange.request
            texts = described_features(wire, request)
            traits = described_traits(wire, request, exchange.answer)
            texts |= {trait.code: said for trait, said in traits.items()}
            texts[WHOLE_PROMPT] = ["", *wire.user_messages(request)][-1]
            text = shortened(
                ". ".join(dict.fromkeys(it for key, it in texts.items() if key in own)),
                _SITE_CHARACTERS,
            )
        described.append(replace(report, text=text or None))
    return described
