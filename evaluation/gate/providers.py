"""Which of a candidate's providers a verdict speaks for. One model can be sound at one provider and
blank at another, and replays keep to stricter privacy limits than live requests."""

from collections import Counter
from collections.abc import Iterator

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.report import Providers


def providers_of(evidence: Evidence) -> Providers:
    sides = [pair.candidate for pair in evidence.pairs]
    measured = Counter(side.provider for side in sides if side.provider)
    live = {name for names in {side.live_providers for side in sides} for name in names}
    if len(live) == 1 and not measured:
        # It went unnamed, but there is no other that could have answered.
        return Providers(dict.fromkeys(live, len(sides)))
    return Providers(dict(measured.most_common()), tuple(sorted(live - measured.keys())))


def provider_notes(evidence: Evidence, providers: Providers) -> Iterator[str]:
    counts = ", ".join(f"{name} ({pairs:,})" for name, pairs in providers.measured.items())
    measured = f"Pairs by provider: {counts}." if counts else "No replay named its provider."
    if not providers.unmeasured:
        if len(providers.measured) > 1:
            yield measured
        return
    fix = "To serve only where it was measured, set provider.only in the variant's params."
    if (shadow := evidence.route.shadow) and shadow.data_collection == "deny":
        fix += (
            " Replays avoid providers that may keep data, unless "
            f"routes.{evidence.route_name}.shadow.data_collection is allow."
        )
    others = ", ".join(providers.unmeasured)
    yield f"{measured} Not measured, though they may serve it live: {others}. {fix}"
