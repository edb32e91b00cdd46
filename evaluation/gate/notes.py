"""What a reader needs before trusting a verdict: its grounds in plain words, and its caveats."""

from collections.abc import Iterator

from msgspec.structs import replace

from understudy.evaluation.gate.checks import TOOLS
from understudy.evaluation.gate.evidence import Evidence, Finding
from understudy.evaluation.gate.report import Check, SiteReport
from understudy.evaluation.gate.segments import WHOLE_PROMPT
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.samples.lookup import FromLogs, find_exchanges
from understudy.evaluation.samples.sample import UNDATED, SkipReason
from understudy.evaluation.samples.sites import described_features, described_traits
from understudy.evaluation.trials.counts import SampleCounts
from understudy.evaluation.units import logged_text, rate_text, shortened, utc_text
from understudy.policies.jsonio import JsonObject
from understudy.policies.ledger.settings import describe
from understudy.policies.ledger.standing import Standing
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
        "suite, and waive the checks that stay open."
    ),
}
_SITE_CHARACTERS = 100
# What each check is about, and what a variant did on a pair that counts against it.
_CHECK_WORDS = {
    "empty": ("empty answers", "was empty"),
    "max_empty": ("the limit on empty answers", "was empty"),
    "failure": ("failures", "failed or gave an invalid answer"),
    "latency": ("speed", "was slow"),
    "quality": ("quality", "gave the worse answer"),
    TOOLS: ("the choice of tool", "chose another tool than the live answer"),
    "agreement": ("agreement with live answers", "disagreed with the live answer"),
    "sites": ("some call sites", ""),
    "coverage": ("the kinds of request that were never scored", ""),
}


def failure_text(check: Check) -> str:
    ours, theirs, interval = check.candidate, check.incumbent, check.interval
    _, did = _CHECK_WORDS.get(check.name, ("", f"gave the worse answer, by {check.name},"))
    if check.name == "sites":
        return "The new model is broken on at least one call site, or other segment of the traffic."
    if interval and interval.unit == "ratio":
        ratio = f"{interval.estimate:.2g} times as much as" if interval.estimate else "more than"
        return f"The new model costs {ratio} the current one. The limit is {interval.margin:g}."
    if not (ours and interval):
        return f"The new model failed {check.name}."
    limit = f"The limit is {interval.margin * 100:g}%."
    rest = f", and the current one on {rate_text(theirs)}." if theirs else f". {limit}"
    return f"The new model {did} on {rate_text(ours)} of requests{rest}"


def doubt_text(checks: list[Check]) -> str:
    *others, last = [_CHECK_WORDS.get(it.name, [it.name])[0] for it in checks] or ["live requests"]
    return f"More evidence is needed on {', '.join(others)}{' and ' if others else ''}{last}."


def past_rollback(evidence: Evidence, standing: Standing) -> Iterator[str]:
    """Said of a pass too, which may be blind to the same fault again."""
    key = evidence.candidate_variant.fingerprint
    if (at := standing.rolled_back_at.get(key)) is not None:
        changes = history(evidence.store, evidence.route_name, kinds=[ChangeKind.ROLLED_BACK])
        why = ["", *(f' ("{it.why}")' for it in changes if it.fingerprint == key)][-1]
        yield f"It was rolled back on {utc_text(at)}{why}. Only a later trial counts."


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
                ". ".join(dict.fromkeys(it for key, it in texts.items() if key in own and it)),
                _SITE_CHARACTERS,
            )
        described.append(replace(report, text=text or None))
    return described
