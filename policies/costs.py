"""What a call was billed, for live attempts and for replays alike, and what it would have cost
with another cache."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from understudy.policies.answers import Usage

# Anthropic's, as multiples of the input price, for when no price of a write is known.
_WRITE_PREMIUM, _HOUR_WRITE_PREMIUM = 1.25, 2
BYTES_PER_TOKEN = 4
# The providers that OpenRouter says stop billing when a stream is closed, as answers name them.
STOP_BILLING_AT_CLOSE = frozenset(
    {"OpenAI", "Azure", "Anthropic", "xAI", "DeepSeek", "Fireworks", "Together", "DeepInfra"}
    | {"Novita", "Cohere", "Cloudflare"}
)
# An image or a file is billed for far less than its length.
_ENCODED_MEDIA = re.compile(rb"[A-Za-z0-9+/]{512,}")
_MEDIA_AS_TEXT = b"x" * 1000 * BYTES_PER_TOKEN


class Rates(Struct, frozen=True):
    """A model's prices. A price of the cache that is not known is taken on the dear side."""

    input_token_usd: float
    output_token_usd: float
    request_usd: float = 0
    context_tokens: int | None = None
    cache_read_token_usd: float | None = None
    cache_write_token_usd: float | None = None
    hour_write_token_usd: float | None = None

    def cost_usd(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        for_an_hour, input_usd = min(usage.hour_write_tokens, written), self.input_token_usd
        read_usd, write_usd = self.cache_read_token_usd, self.cache_write_token_usd
        write_usd = input_usd * _WRITE_PREMIUM if write_usd is None else write_usd
        hour_usd = self.hour_write_token_usd or max(write_usd, input_usd * _HOUR_WRITE_PREMIUM)
        return (
            max(usage.input_tokens - read - written, 0) * input_usd
            + read * (input_usd if read_usd is None else read_usd)
            + (written - for_an_hour) * write_usd
            + for_an_hour * hour_usd
            + usage.output_tokens * self.output_token_usd
            + self.request_usd
        )

    def covers(self, usage: Usage) -> bool:
        """Whether `cost_usd` assumes no price."""
        return not (
            (usage.cache_read_tokens and self.cache_read_token_usd is None)
            or (usage.cache_write_tokens and self.cache_write_token_usd is None)
        )


def billed_usd(usage: Usage | None, rates: Rates | None, *, was_turned_away: bool) -> float | None:
    """None where it was probably billed, but nothing says how much."""
    if usage and usage.cost_usd is not None:
        return usage.cost_usd
    if usage and usage.input_tokens:
        return rates.cost_usd(usage) if rates and not usage.is_partial else None
    return 0.0 if was_turned_away else None


def usage_by_size(request: bytes, output_bytes: int, reported: Usage | None) -> Usage:
    """A guess for a call that did not give its total, on top of what it did report."""
    usage = reported or Usage(0, 0, None)
    text_bytes = 0 if usage.input_tokens else len(_ENCODED_MEDIA.sub(_MEDIA_AS_TEXT, request))
    return replace(
        usage,
        input_tokens=usage.input_tokens or text_bytes // BYTES_PER_TOKEN,
        output_tokens=max(usage.output_tokens, output_bytes // BYTES_PER_TOKEN),
    )


def serving_cost_usd(
    usage: Usage, cost_usd: float, tariffs: Sequence[Rates], live: Usage | None
) -> float:
    """What a replay would have cost with as much of its prompt cached as the `live` request had.

    Live traffic warms the incumbent's cache alone, so the bills of two replays do not compare.
    `tariffs` are all that the call may have been billed under.
    """
    share = min(live.cache_read_tokens / live.input_tokens, 1) if live and live.input_tokens else 0
    touched = usage.cache_read_tokens + usage.cache_write_tokens
    if not (tariffs and (share or touched)):
        return cost_usd
    rates = min(tariffs, key=lambda each: abs(each.cost_usd(usage) - cost_usd))
    read, written = round(share * usage.input_tokens), 0
    if usage.cache_write_tokens or (rates.cache_write_token_usd or 0) > rates.input_token_usd:
        # A model that charges for writing caches only what it is told to, and reports it.
        read = min(read, touched)
        written = touched - read
    warmed = replace(usage, cache_read_tokens=read, cache_write_tokens=written)
    fees_usd = max(cost_usd - rates.cost_usd(usage), 0)
    return rates.cost_usd(warmed) + fees_usd


class LearnedPrice:
    """What a variant's bills say of its prices, for the attempts that are closed before theirs."""

    # An output token costs about this many input tokens. The fit mends the rest.
    _OUTPUT_WEIGHT = 4
    _MEMORY = 50
    # Keeps the slope level while all calls have much the same shape.
    _RIDGE = 1e-4

    def __init__(self) -> None:
        self.bills = 0
        self.losers_seen = 0
        # The calls that were closed before its first bill, and their input.
        self._owed_calls = self._owed_tokens = 0
        self._usual_tokens = 0.0
        # Output tokens, its own and the winner's, in the races that it lost and then finished.
        self._own_tokens = self._rivals_tokens = 0.0
        # A running regression of the price of a weighted token on the output's share of them.
        self._share = self._price = self._variance = self._covariance = 0.0

    def add(self, usage: Usage, cost_usd: float) -> None:
        self.bills = min(self.bills + 1, self._MEMORY)
        step = 1 / self.bills
        self._usual_tokens += step * (usage.output_tokens - self._usual_tokens)
        tokens, share = self._weigh(usage)
        share_off, price_off = share - self._share, cost_usd / tokens - self._price
        self._share += step * share_off
        self._price += step * price_off
        self._variance = (1 - step) * (self._variance + step * share_off * share_off)
        self._covariance = (1 - step) * (self._covariance + step * share_off * price_off)

    def owe(self, input_tokens: int) -> None:
        self._owed_calls += 1
        self._owed_tokens += input_tokens

    def take_owed_usd(self) -> float:
        if not self._owed_calls:
            return 0.0
        owed = Usage(self._owed_tokens, round(self._owed_calls * self._usual_tokens), None)
        self._owed_calls = self._owed_tokens = 0
        return self.cost_usd(owed)

    def add_loser(self, own_tokens: int, rivals_tokens: int) -> None:
        self.losers_seen += 1
        if own_tokens and rivals_tokens:
            kept = 1 - 1 / self._MEMORY
            self._own_tokens = kept * self._own_tokens + own_tokens
            self._rivals_tokens = kept * self._rivals_tokens + rivals_tokens

    def likely_usage(self, seen: Usage, rivals: Usage | None) -> Usage:
        """For an attempt that was closed. One model may write ten times what another does."""
        tokens = self._usual_tokens
        if rivals:
            ratio = self._own_tokens / self._rivals_tokens if self._rivals_tokens else 1
            tokens = ratio * rivals.output_tokens
        return replace(rivals or seen, output_tokens=max(seen.output_tokens, round(tokens)))

    def cost_usd(self, usage: Usage) -> float:
        tokens, share = self._weigh(usage)
        slope = self._covariance / (self._variance + self._RIDGE)
        price = self._price + slope * (share - self._share)
        return tokens * min(max(price, self._price / 3), self._price * 3)

    def _weigh(self, usage: Usage) -> tuple[float, float]:
        output = self._OUTPUT_WEIGHT * usage.output_tokens
        tokens = usage.input_tokens + output or 1
        return tokens, output / tokens
