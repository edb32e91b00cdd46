"""Whose fault a failed replay is. The candidate's counts against it, and ours against nobody."""

import hashlib
import re
from collections.abc import Sequence

from msgspec import Struct

from understudy.evaluation.calls.retries import is_postponed, is_throttled, is_unpaid
from understudy.evaluation.samples.sample import Exchange, SkipReason
from understudy.evaluation.store.tables import SCORED, WAITING
from understudy.evaluation.trials.trial import Stop, Trial
from understudy.policies.failures import Cause, Failure, Owner
from understudy.policies.routing import Variant

_SAYS_SIGNATURE = re.compile(r"signature|thinking|thought|reasoning", re.IGNORECASE)
# Enough for a server to restart in.
_UNREACHED_TO_STOP = 20
# More than `sites` asks for at a time, and each pays for the side that answers.
_REFUSED_TO_PAUSE = 12
# The first that matches the upstream's message gives the fix.
_FIXES = {
    r"data policy|privacy|data.collection|zdr|retention": (
        "No provider is within the privacy limits. Choose another model, or, if the callers' own "
        "limits allow it, set shadow.data_collection to allow."
    ),
    r"schema|response_format": (
        "Give the variant a response_schema_file that the model accepts, or mend the app's "
        "schema. `understudy check` lists what strict mode rejects."
    ),
    r"not a valid model|no such model|model.not.found": "Check the model id.",
    r"context|too long|too large": (
        "Choose a model with a longer context, or lower the output limit."
    ),
    r"param|support": (
        "Remove or replace that parameter in the variant's params, as in {temperature: null}."
    ),
    r"": "Change the variant's model or params so that the upstream accepts the request.",
}


class Obstacle(Struct, frozen=True):
    """Stops the trial once this many pairs in a row have met it."""

    stop: Stop
    pairs_to_stop: int = 5

    @property
    def hash(self) -> str:
        # Ids and token counts differ between reports of one problem.
        return hashlib.sha256(re.sub(r"\w*\d\w*", "", self.stop.cause).encode()).hexdigest()[:16]


class Ruling(Struct, frozen=True):
    # `scored`, `waiting` for another try, or a `SkipReason`.
    state: str
    obstacle: Obstacle | None = None
    # A pair that has waited out several outages is skipped, or it could hold up all behind it.
    is_outage: bool = False
    skipped_as: SkipReason = SkipReason.OUTAGE


class Refusals:
    """Tells an account with no credit from a request that asks for more than is left, such as one
    call site's. A refusal is the sample's own if others get through before it is refused again."""

    def __init__(self) -> None:
        # Refused since the last sample that was not. They stand aside while there are others.
        self.samples: set[int] = set()
        self._suspects: set[int] = set()

    def note(
        self, sample_id: int, failures: Sequence[Failure | None]
    ) -> tuple[bool, Sequence[Failure | None]]:
        """Whether its refusal is its own, and the failures that are a reason to slow down."""
        refused = list(map(_lacks_credit, failures))
        is_own = any(refused) and sample_id in self._suspects
        self._suspects.discard(sample_id)
        if not any(refused):
            self._suspects |= self.samples - {sample_id}
            self.samples.clear()
        elif not is_own:
            self.samples.add(sample_id)
            if all(refused) or len(self.samples) > _REFUSED_TO_PAUSE:
                return False, failures
        return is_own, [None if _lacks_credit(each) else each for each in failures]


def _lacks_credit(failure: Failure | None) -> bool:
    return bool(
        failure and is_unpaid(failure) and failure.status != 401 and not is_throttled(failure)
    )


def rule_on_network(
    trial: Trial, incumbent_unreached: bool, candidate_unreached: bool
) -> Ruling | None:
    """None if both calls reached their upstreams."""
    if not (incumbent_unreached or candidate_unreached):
        return None
    shares_upstream = trial.incumbent.upstream == trial.candidate.upstream
    if shares_upstream or (incumbent_unreached and candidate_unreached):
        return Ruling(WAITING, is_outage=True)
    # Each further try would pay for the other side again.
    variant = trial.incumbent if incumbent_unreached else trial.candidate
    stop = Stop(
        f"Upstream {variant.upstream} cannot be reached for {variant.name}.",
        "Check its base_url and that it is running, then restart the evaluator.",
    )
    return Ruling(SkipReason.OUTAGE, Obstacle(stop, pairs_to_stop=_UNREACHED_TO_STOP))


def rule_on(
    trial: Trial, live: Exchange, incumbent: Failure | None, candidate: Failure | None
) -> Ruling:
    sides = (trial.incumbent, incumbent), (trial.candidate, candidate)
    unpaid = [(variant, failure) for variant, failure in sides if failure and is_unpaid(failure)]
    if unpaid:
        return _rule_on_account(*unpaid[0], stops_both=len(unpaid) == 2)
    if any(failure and is_postponed(failure) for _, failure in sides):
        return Ruling(WAITING, is_outage=True)
    rejected = [(variant, f) for variant, f in sides if f and _is_rejection(f)]
    if live.lost_signed_reasoning and any(_misses_signature(f) for _, f in rejected):
        return Ruling(SkipReason.SIGNED_REASONING)
    if rejected:
        obstacle = _rejection(*rejected[0])
        live_failure = live.answer.failure if live.answer else None
        if live_failure and _is_rejection(live_failure):
            # The caller's own mistake, which no setting of ours would mend.
            return Ruling(SkipReason.BAD_REQUEST)
        # The incumbent took this request live, so it rejects only what replaying did to it.
        is_ours = rejected[0][0] is trial.incumbent
        return Ruling(SkipReason.BAD_REQUEST if is_ours else SCORED, obstacle)
    if incumbent and candidate and Cause.CONTENT_POLICY not in (incumbent.cause, candidate.cause):
        # Scored, an outage would pass for proof that the two are alike.
        if Cause.TIMEOUT in (incumbent.cause, candidate.cause):
            return Ruling(SkipReason.OUTAGE)
        return Ruling(WAITING, is_outage=True)
    return Ruling(SCORED)


def _rule_on_account(variant: Variant, failure: Failure, *, stops_both: bool) -> Ruling:
    if stops_both:
        # Asking again is free, and the pair is as good once there is credit.
        return Ruling(WAITING, skipped_as=SkipReason.NO_CREDIT)
    if failure.status != 401 and failure.cause is not Cause.MODEL_GONE:
        return Ruling(WAITING, is_outage=True, skipped_as=SkipReason.NO_CREDIT)
    stop = Stop(
        f"The key for {variant.name} on upstream {variant.upstream} is refused with status "
        f"{failure.status}.",
        "Check that key and its credit, then restart the evaluator.",
    )
    return Ruling(SkipReason.OUTAGE, Obstacle(stop))


def _is_rejection(failure: Failure) -> bool:
    return (
        failure.owner is Owner.CALLER or failure.cause is Cause.MODEL_GONE
    ) and failure.status < 500


def _misses_signature(failure: Failure) -> bool:
    return failure.status == 400 and bool(_SAYS_SIGNATURE.search(failure.message))


def _rejection(variant: Variant, failure: Failure) -> Obstacle:
    # It is stored only once several requests got the same words, so it quotes none of them.
    said = " ".join(failure.message.replace("\0", " ").split())[:400].rstrip(".")
    fix = next(fix for words, fix in _FIXES.items() if re.search(words, said, re.IGNORECASE))
    cause = f"Replays on {variant.name} are rejected with status {failure.status}: {said}."
    return Obstacle(Stop(cause, fix))
