"""A change to who serves, as a sentence: from what to what, and on what evidence."""

import msgspec

from understudy.evaluation.gate.report import VerdictRecord
from understudy.evaluation.reports.gate import estimate_text, verdict_text
from understudy.evaluation.units import plural, utc_text
from understudy.policies.ledger.settings import describe
from understudy.policies.ledger.state import Change, ChangeKind
from understudy.policies.routing import labelled

# `it` is the change's own variant, and `other` the one that it replaced or gave way to.
_SENTENCES = {
    ChangeKind.ADOPTED: "{it} became the primary.",
    ChangeKind.INHERITED: "{it} took on another route's requests.",
    ChangeKind.HELD: "The policy asked for {it}, which may not serve yet.",
    ChangeKind.OVERRIDDEN: "Switched from {other} to {it} by an override, with no trial.",
    ChangeKind.ADMITTED: "{it} may now serve a share of requests beside {other}.",
    ChangeKind.PROMOTED: "Switching from {other} to {it}, starting at {percent}% of requests.",
    ChangeKind.FORCED: "Switched from {other} to {it} at once, by force.",
    ChangeKind.REFUSED: "A switch from {other} to {it} was refused.",
    ChangeKind.STEPPED: "{it} now gets {percent}% of requests.",
    ChangeKind.WATCH_BEGAN: "{it} is the primary, and is still rolled back if it proves worse.",
    ChangeKind.WATCH_ENDED: "{it} is no longer rolled back automatically.",
    ChangeKind.ABANDONED: "The switch to {it} was stopped.",
    ChangeKind.ROLLED_BACK: "Rolled back from {it} to {other}.",
    ChangeKind.ALIAS_MOVED: "{it} now stands for another model.",
    ChangeKind.COMPARISON_BEGAN: "{it} now gets no more than an equal share of requests.",
    ChangeKind.COMPARISON_ENDED: "{it} has its own share of requests again.",
    ChangeKind.PROVIDER_AVOIDED: "{model} is kept off its provider {provider} until {until}.",
    ChangeKind.PROVIDER_RESTORED: "{model} may use its provider {provider} again.",
}
_OF_SETTINGS = (
    ChangeKind.FALLBACK_CHANGED,
    ChangeKind.TIMERS_CHANGED,
    ChangeKind.GATE_CHANGED,
    ChangeKind.SETTINGS_CHANGED,
)
_TITLES = {
    ChangeKind.HELD: "Waiting",
    ChangeKind.ADMITTED: "Given a share",
    ChangeKind.STEPPED: "Share raised",
    ChangeKind.COMPARISON_BEGAN: "In doubt",
    ChangeKind.COMPARISON_ENDED: "Doubt ended",
    ChangeKind.WATCH_BEGAN: "Switched",
    ChangeKind.WATCH_ENDED: "Settled",
}


def change_title(change: Change) -> str:
    return _TITLES.get(change.kind, change.kind.replace("_", " ").capitalize())


def change_text(change: Change) -> str:
    facts, kind = change.evidence, change.kind
    if kind in _OF_SETTINGS:
        return f"Changed {describe(facts)}."
    # Release 0.1.0 recorded less, and in other places.
    named = {"name": facts.get("to") or facts.get("replaces") or "the primary"}
    other = facts.get("other") or facts.get("incumbent") or named
    kind = ChangeKind.ADMITTED if facts.get("as") == "arm" else kind
    sentence = _SENTENCES[kind].format(
        it=labelled(change.variant or change.route, facts.get("model")),
        other=labelled(other["name"], other.get("model")),
        percent=facts.get("percent"),
        model=facts.get("model"),
        provider=facts.get("provider"),
        until=utc_text(facts.get("until", 0)),
    )
    if differs := other.get("differs"):
        sentence += f" They differ in {', '.join(differs)}."
    return sentence


def reason_text(change: Change) -> str:
    """Blank where the sentence has said it all."""
    return "" if change.kind in _OF_SETTINGS else change.why


def evidence_lines(change: Change) -> list[str]:
    """The gate's verdict at the time, and then each check and note."""
    if "trial_id" not in change.evidence:
        return []
    record = msgspec.convert(change.evidence, VerdictRecord)
    lines = [f"Gate: {record.verdict}, on {plural(record.pairs, 'pair')}."]
    if record.pairs:
        lines += [
            f"{check.name}: {verdict_text(check, record.accepted)}, {estimate_text(check)}"
            for check in record.checks
        ]
        lines += record.notes if change.kind is not ChangeKind.REFUSED else []
    return lines


def change_lines(change: Change) -> list[str]:
    heading = f"{utc_text(change.at)}  {change.route}: {change.kind.replace('_', ' ')}"
    if change.variant:
        heading += f" {change.variant}"
    lines = [f"{heading}, by {change.who}", change_text(change), reason_text(change)]
    return [*filter(None, lines), *evidence_lines(change)]
