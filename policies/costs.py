"""What a call was billed, for live attempts and for replays alike."""

from msgspec import Struct

from understudy.policies.answers import Usage


class Rates(Struct, frozen=True):
    """A model's prices. Of several endpoints, hours or prompt lengths, the dearest."""

    input_token_usd: float
    output_token_usd: float
    request_usd: float = 0
    context_tokens: int | None = None

    def cost_usd(self, usage: Usage) -> float:
        return (
            usage.input_tokens * self.input_token_usd
            + usage.output_tokens * self.output_token_usd
            + self.request_usd
        )


def billed_usd(usage: Usage | None, rates: Rates | None, *, was_turned_away: bool) -> float | None:
    """None where it was probably billed, but nothing says how much."""
    if usage and usage.cost_usd is not None:
        return usage.cost_usd
    if usage and usage.input_tokens and rates:
        return rates.cost_usd(usage)
    return 0.0 if was_turned_away else None
