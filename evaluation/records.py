"""What a gateway reports about each routed request. One record feeds the metrics, the store and
PostHog."""

import math
from collections.abc import Iterable

from msgspec import Struct

from understudy.policies.answers import Answer, Outcome, Role
from understudy.policies.failures import Cause

# What a record takes in memory, beside its text.
RECORD_BYTES = 2000
# A record is in the store about this long after its request ends.
REPORT_LAG_S = 0.25


class AttemptRecord(Struct, array_like=True, gc=False):
    variant: str
    fingerprint: str
    model: str
    role: Role
    outcome: Outcome
    # Set where the upstream, or one of our limits, gave an error. It says whose that is.
    cause: Cause | None
    latency_ms: float
    # Streams only.
    first_output_ms: float | None
    input_tokens: int
    output_tokens: int
    cost_usd: float
    # An attempt that is closed early reports no usage, yet is billed.
    cost_is_estimate: bool
    # Who answered, in the upstream's words. Blank where it did not say.
    provider: str = ""
    answering_model: str = ""
    generation_id: str = ""
    finish_reason: str = ""
    # Of its failure.
    status: int = 0
    # The caller or the variant chose its providers.
    is_pinned: bool = False


class RequestKind(Struct, array_like=True, frozen=True, gc=False):
    """What a fault may be confined to, with none of a request's text."""

    # Both are hashes.
    site: str = ""
    prompt: str = ""
    size: str = ""


class FirstChoice(Struct, frozen=True):
    """How the assigned variant itself did, on a request whose caller got something else."""

    variant: str
    outcome: Outcome
    # None if it was closed first.
    answer: Answer | None


class Choice(Struct, array_like=True, frozen=True, gc=False):
    """How a request came to be a sample."""

    # So many requests, itself included. 0 for one that was taken only for its call site's sake.
    stands_for: int = 1
    # Without it some of the traffic would go unseen, so space is set aside for it.
    is_essential: bool = False
    # For the first few of a call site, from 1.
    site_rank: int | None = None
    # Only its call site makes it essential.
    is_for_site: bool = False


class RawSample(Struct, array_like=True):
    """A user's own words. It lives only in memory, on its way to the sanitizer."""

    # Empty for one that is too large to keep.
    body: bytes
    # What the caller was given. None if the caller left first.
    answer: Answer | None
    redact: list[str]
    session: str | None
    pinned_model: str | None
    # Those that change what a model does.
    headers: list[tuple[str, str]] = []
    first_choice: FirstChoice | None = None
    choice: Choice = Choice()

    @property
    def size_bytes(self) -> int:
        answers = self.answer, self.first_choice.answer if self.first_choice else None
        return len(self.body) + sum(len(answer.text) for answer in answers if answer)


class RequestRecord(Struct, array_like=True):
    id: str
    # Unix time at which it arrived.
    at: float
    route: str
    format: str
    streamed: bool
    assigned: str
    assigned_fingerprint: str
    served_by: str | None
    # What the caller got, after any rescue.
    outcome: Outcome
    latency_ms: float
    # As the caller gave it. Only its keyed hash may be stored.
    user: str | None
    # Equal for repeats of one request.
    body_checksum: int
    # In the order started. None only if the gateway itself failed before the first.
    attempts: list[AttemptRecord]
    sample: RawSample | None = None
    # It was chosen as a sample, but the way to the sanitizer was full.
    sample_was_dropped: bool = False
    kind: RequestKind = RequestKind()
    # As the caller gave it. Only its keyed hash may be stored.
    session: str | None = None
    # Its caller left after an unusually long wait.
    gave_up: bool = False
    # An overdue request is reported twice: while it is open, to the watch alone, and at its end.
    is_open: bool = False
    was_overdue: bool = False

    @property
    def size_bytes(self) -> int:
        """In memory. A caller's ids may be of any length."""
        ids = len(self.user or "") + len(self.session or "")
        return RECORD_BYTES + ids + (self.sample.size_bytes if self.sample else 0)


class OpenSince(Struct, array_like=True, frozen=True):
    """From which time of arrival some of a variant's requests are still open, and most of them."""

    some: float = math.inf
    most: float = math.inf

    @staticmethod
    def earliest(times: "Iterable[OpenSince]") -> "OpenSince":
        every = [OpenSince(), *times]
        return OpenSince(min(it.some for it in every), min(it.most for it in every))


class SiteRecord(Struct, array_like=True):
    """A request, routed or passed through, that was drawn to show which call sites there are. Of
    its text it has only hashes."""

    at: float
    route: str
    # The one that it asked for, where `match` could name it.
    model: str
    stands_for: float
    signature: bytes
    # How many of its features are of the system prompt. They come first.
    sentences: int
    tools: list[str]
    schema: str
    cost_usd: float | None = None
    # The `site` of its `RequestKind`.
    live_name: str = ""


class Feedback(Struct, frozen=True):
    request_id: str
    name: str
    value: bool
    at: float
