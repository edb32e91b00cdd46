"""Replays one sample on the incumbent and its candidates, so that neither side has an edge.

They start together, in random order, on the same sanitized request. The live attempt is not
reused: it had the raw text and a warm cache, and the hedge cut its worst cases short.
"""

import time
from functools import cache, cached_property
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.meter import Metered, PricedCall
from understudy.evaluation.calls.models import StreamLimits
from understudy.evaluation.calls.presets import PresetRunsTools
from understudy.evaluation.calls.prices import Tariff, UnknownPrice
from understudy.evaluation.calls.retries import Retries
from understudy.evaluation.samples.sample import (
    Exchange,
    SkipReason,
    answer_texts,
    decode_exchange,
    with_texts,
)
from understudy.evaluation.sanitizer import Sanitizer
from understudy.evaluation.scoring.judges.quality import are_the_same
from understudy.evaluation.scoring.validity import adds_a_fence, schema_valid, tool_calls_valid
from understudy.evaluation.store.tables import SCORED, WAITING
from understudy.evaluation.trials.caller import RouteCaller
from understudy.evaluation.trials.faults import Obstacle, Refusals, Ruling, rule_on, rule_on_network
from understudy.evaluation.trials.pairs import LeasedSample, Settlement
from understudy.evaluation.trials.trial import Pair, Side, Stop, Trial, sanitizer_rule
from understudy.policies.answers import Answer, Outcome, Usage, answer_json, classify
from understudy.policies.config.route import Route
from understudy.policies.costs import serving_cost_usd
from understudy.policies.jsonio import mapping
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS
from understudy.policies.wire.rendering import Request, can_serve

# Any other failure is the model's own, and is scored.
_RETRIES = Retries(throttled=3)


class Replay(Struct, frozen=True):
    """One call, whether or not its pair came to be scored."""

    variant: str
    side: Side


class _Result(Struct, frozen=True):
    side: Side
    # Sanitized: a model can write a real address that no request held.
    answer: Answer
    was_unreached: bool


class Replayer(RouteCaller):
    @cached_property
    def refusals(self) -> Refusals:
        return Refusals()

    async def replay(self, job: LeasedSample, replays: list[Replay]) -> list[Settlement]:
        """Adds each call to `replays`. Raises CapReached, CatalogError or StoreError."""
        exchange = decode_exchange(job.exchange)
        calls, unplayed = await self._plan(job, exchange)
        settlements = [Settlement(trial, job.sample_id, why) for trial, why in unplayed.items()]
        playing = [trial for trial in job.trials if trial.id not in unplayed]
        if playing:
            incumbent, *candidates = await self._play(calls, exchange, replays, job.incumbent)
            failures = [each.answer.failure for each in (incumbent, *candidates)]
            is_too_dear, setbacks = self.refusals.note(job.sample_id, failures)
            self.pace.note(setbacks, time.monotonic())
            for trial, candidate in zip(playing, candidates, strict=True):
                settled = _settlement(job, trial, exchange, self.route, incumbent, candidate)
                if is_too_dear and settled.ruling.skipped_as is SkipReason.NO_CREDIT:
                    settled = replace(settled, ruling=Ruling(SkipReason.NO_CREDIT))
                settlements.append(settled)
        return settlements

    async def _plan(
        self, job: LeasedSample, exchange: Exchange
    ) -> tuple[list[tuple[Variant, PricedCall]], dict[int, Ruling]]:
        """The calls to make, the incumbent's first, and by trial why a pair gets none."""
        incumbent = await self._priced(job.trials[0].incumbent, exchange)
        if isinstance(incumbent, Ruling):
            return [], {trial.id: incumbent for trial in job.trials}
        calls, unplayed = [(job.trials[0].incumbent, incumbent)], {}
        cap_usd = self.shadow.max_usd_per_day
        for trial in job.trials:
            call = await self._priced(trial.candidate, exchange)
            if isinstance(call, Ruling):
                unplayed[trial.id] = call
            elif (pair_usd := incumbent.worst_usd + call.worst_usd) > cap_usd:
                unplayed[trial.id] = _over_cap(pair_usd, cap_usd)
            elif sum(each.worst_usd for _, each in calls) + call.worst_usd > cap_usd:
                # It fits by itself, beside a replay of the incumbent of its own.
                unplayed[trial.id] = Ruling(WAITING)
            else:
                calls.append((trial.candidate, call))
        return calls, unplayed

    async def _priced(self, variant: Variant, exchange: Exchange) -> PricedCall | Ruling:
        request = Request(FORMATS[exchange.format], exchange.request, exchange.pinned_model)
        upstream = self.policy.upstreams[variant.upstream]
        if not can_serve(request, upstream, variant):
            return Ruling(SkipReason.CANNOT_SERVE)
        body = self._body(request, variant)
        try:
            return await self._meter.price(
                variant.upstream, request.wire, body, headers=exchange.headers
            )
        except PresetRunsTools:
            return Ruling(SkipReason.SERVER_TOOLS)
        except UnknownPrice as unknown:
            stop = Stop(unknown.cause, unknown.fix)
            return Ruling(SkipReason.UNKNOWN_PRICE, Obstacle(stop, pairs_to_stop=1))

    async def _play(
        self,
        calls: list[tuple[Variant, PricedCall]],
        exchange: Exchange,
        replays: list[Replay],
        known: tuple[Side, Answer] | None,
    ) -> list[_Result]:
        sides: dict[int, Side] = {0: known[0]} if known else {}
        first = len(sides)
        _load_word_lists()

        def score(sent: int, metered: Metered) -> None:
            index = first + sent
            variant, call = calls[index]
            answer = metered.reply.answer
            sides[index] = replace(
                score_side(self.route, live_answer(exchange), call, metered),
                warmed_cost_usd=_warmed_cost_usd(call, metered, exchange),
                provider=answer.provider,
                alias_target=answer.model if variant.is_alias else "",
                live_providers=_live_providers(call) if index else (),
            )
            if not metered.was_unreached:
                replays.append(Replay(variant.name, sides[index]))

        made = await self._meter.send_all(
            [call for _, call in calls[first:]],
            timeout_ms=win_limit_ms(self.route),
            stream=StreamLimits(self.route.stream_idle_ms, self.route.stream_max_ms),
            retries=_RETRIES,
            on_try=score,
        )
        answers = [*(known[1:] if known else ()), *(each.reply.answer for each in made)]
        unreached = [False] * first + [each.was_unreached for each in made]
        safe = self._safe(answers, exchange)
        return [_Result(sides[at], safe[at], each) for at, each in enumerate(unreached)]

    def _safe(self, answers: list[Answer], exchange: Exchange) -> list[Answer]:
        """As one document, so that stand-ins are equal exactly where the values were."""
        texts = self._sanitized({"answer": [*map(answer_texts, answers)]}, exchange.request)
        return [with_texts(*each) for each in zip(answers, texts["answer"], strict=True)]


def _settlement(
    job: LeasedSample,
    trial: Trial,
    exchange: Exchange,
    route: Route,
    incumbent: _Result,
    candidate: _Result,
) -> Settlement:
    ruling = rule_on_network(trial, incumbent.was_unreached, candidate.was_unreached)
    ruling = ruling or rule_on(trial, exchange, incumbent.answer.failure, candidate.answer.failure)
    if ruling.state != SCORED:
        return Settlement(trial.id, job.sample_id, ruling)
    sides = [incumbent.side, candidate.side]
    if exchange.served_by_fingerprint == trial.candidate.fingerprint:
        # The candidate would be marked against its own answer.
        sides = [replace(side, agrees_on_tool=None, agrees_on_path=None) for side in sides]
    # An answer is no better than the rescue that it would replace just for being there.
    is_unmatched = candidate.side.outcome is Outcome.OK and incumbent.side.outcome is not Outcome.OK
    live = _usable_live_answer(route, exchange) if is_unmatched else None
    is_same = are_the_same(live or incumbent.answer, candidate.answer)
    pair = Pair(
        job.sample_id,
        job.sampled_at,
        time.time(),
        exchange.streamed,
        sides[0],
        sides[1],
        is_same,
        _live_outcome(trial, exchange),
        sanitizer_rule(route),
        job.logged_at,
        is_against_live=live is not None,
    )
    return Settlement(trial.id, job.sample_id, ruling, pair, (incumbent.answer, candidate.answer))


def _usable_live_answer(route: Route, exchange: Exchange) -> Answer | None:
    live, wants_json = exchange.answer, FORMATS[exchange.format].wants_json(exchange.request)
    outcome = live and classify(live, wants_json=wants_json, requires=route.answer.requirement())
    return live if outcome is Outcome.OK else None


def _live_outcome(trial: Trial, exchange: Exchange) -> Outcome | None:
    """Before any rescue, or the incumbent would seem never to have failed."""
    fingerprint, outcome = exchange.assigned or (None, None)
    return outcome if fingerprint == trial.incumbent.fingerprint else None


def _over_cap(pair_usd: float, cap_usd: float) -> Ruling:
    stop = Stop(
        f"One pair could cost ${pair_usd:.4f}, which is more than the day's cap of ${cap_usd:g}.",
        "Raise shadow.max_usd_per_day, or lower the output limit: the request's own, or else "
        "shadow.max_output_tokens.",
    )
    return Ruling(SkipReason.OVER_CAP, Obstacle(stop))


def score_side(route: Route, live: Answer | None, call: PricedCall, metered: Metered) -> Side:
    """`live` is the answer to agree with, where there is one."""
    wire, reply = call.wire, metered.reply
    answer, usage = reply.answer, reply.answer.usage or Usage(0, 0, None)
    outcome = classify(
        answer, wants_json=wire.wants_json(call.body), requires=route.answer.requirement()
    )
    if (reply.first_output_ms or 0) > win_limit_ms(route):
        # A gateway would have given up on this stream before it began.
        outcome = Outcome.TIMEOUT
    agrees_on_tool = agrees_on_path = None
    if live and not answer.failure:
        if wire.tool_schemas(call.body):
            agrees_on_tool = _tools_called(answer) == _tools_called(live)
        if (path := route.gate.agree_on) and (expected := _found(path, live)) is not None:
            agrees_on_path = _found(path, answer) == expected
    return Side(
        outcome,
        reply.latency_ms,
        reply.first_output_ms,
        usage.input_tokens,
        usage.output_tokens,
        # A call that was turned away is free, which must not make its model look cheap.
        None if answer.failure else metered.cost_usd,
        False if live and adds_a_fence(live, answer) else schema_valid(wire, call.body, answer),
        tool_calls_valid(wire, call.body, answer),
        agrees_on_tool,
        agrees_on_path,
        metered.cut_by_our_limit,
        cut_by_callers_limit=answer.hit_output_limit and not metered.cut_by_our_limit,
    )


def _warmed_cost_usd(call: PricedCall, metered: Metered, exchange: Exchange) -> float | None:
    answer, cost_usd = metered.reply.answer, metered.cost_usd
    if answer.failure or not answer.usage or cost_usd is None:
        return None
    # A rescuer's cache is as cold as a candidate's.
    own = exchange.first_choice.answer if exchange.first_choice else exchange.answer
    tariffs = call.quote.rates_at(answer.provider)
    warmed_usd = serving_cost_usd(answer.usage, cost_usd, tariffs, own.usage if own else None)
    return None if warmed_usd == cost_usd else warmed_usd


def _live_providers(call: PricedCall) -> tuple[str, ...]:
    """The catalog does not say who meets a privacy limit, so only pins narrow them."""
    pins = mapping(call.body.get("provider"))
    only = pins.get("only") or (pins.get("allow_fallbacks") is False and pins.get("order"))

    def is_among(tariff: Tariff, listed: Any) -> bool:
        names = {tariff.provider.lower(), tariff.slug, tariff.slug.partition("/")[0]}
        return isinstance(listed, list) and any(str(each).lower() in names for each in listed)

    allowed = {
        tariff.provider
        for tariff in call.quote.tariffs
        if (not only or is_among(tariff, only)) and not is_among(tariff, pins.get("ignore"))
    }
    return tuple(sorted(allowed - {""}))


def win_limit_ms(route: Route) -> int:
    return min(route.attempt_timeout_ms or route.deadline_ms, route.deadline_ms)


def live_answer(exchange: Exchange) -> Answer | None:
    return None if not exchange.answer or exchange.answer.failure else exchange.answer


def _tools_called(answer: Answer) -> set[str]:
    return {call.name for call in answer.tool_calls}


def _found(path: str, answer: Answer) -> Any:
    """In the answer's JSON, or in the arguments of its first tool call."""
    try:
        text = answer.tool_calls[0].arguments if answer.tool_calls else answer.text
        return jmespath.search(path, answer_json(text))
    except (ValueError, TypeError, JMESPathError):
        return None


@cache
def _load_word_lists() -> None:
    """Before any call is open, to whose latency it would add a second."""
    Sanitizer().sanitize("Ada")
