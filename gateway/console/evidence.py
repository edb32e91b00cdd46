"""The pages of a trial: the verdict on a candidate, its pairs, and one pair or sample whole."""

from collections.abc import Iterator

from litestar import Controller, Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery

from understudy.evaluation.ledger.storage import DECISIONS, history, read_standing
from understudy.evaluation.samples.lookup import find_exchanges, find_sample
from understudy.evaluation.status.routes import project_month
from understudy.evaluation.trials.trial import (
    load_replays,
    load_texts,
    load_trial,
    scored_out_of_turn,
)
from understudy.gateway.console import charts
from understudy.gateway.console.answers import as_turns, lay_out
from understudy.gateway.console.context import Context, number, queued, sliced
from understudy.gateway.console.rendering import download, render
from understudy.policies.answers import Outcome
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire import FORMATS
from understudy.policies.wire.conversation import read_conversation

_WORST_SHOWN, _PAIRS_PER_PAGE, _MOST_EXPORTED = 5, 20, 1000


class CandidatePages(Controller):
    @get("/candidate")
    @queued
    def verdict(
        self, context: Context, route: FromQuery[str] = "", candidate: FromQuery[str] = ""
    ) -> Response[bytes]:
        from understudy.evaluation.gate.verdict import candidate_named
        from understudy.evaluation.trials.votes import has_voted_text

        store, settings = context.store, context.policy.routes[context.known_route(route)]
        variant = candidate_named(route, settings, candidate)
        standing, key = read_standing(store, route, settings), variant.fingerprint
        rollout = standing.rollout if standing else None
        rollout = rollout if rollout and rollout.variant.fingerprint == key else None
        if standing and standing.incumbent.fingerprint == key:
            changes = [it for it in history(store, route, kinds=DECISIONS) if it.fingerprint == key]
            values = {"route": route, "variant": variant, "changes": changes[-1:]}
            return render(context.request, "primary", rollout=rollout, **values)
        report = context.gate_report(route, candidate, _WORST_SHOWN)
        trial = load_trial(store, report.trial_id) if report.trial_id else None
        return render(
            context.request,
            "candidate",
            report=report,
            place=charts.place,
            rollout=rollout,
            has_voted_text=has_voted_text(store, route, context.now),
            monthly=project_month(store, trial, context.now) if trial else None,
        )

    @get("/pairs")
    @queued
    def pairs(
        self,
        context: Context,
        trial: FromQuery[str] = "",
        check: FromQuery[str] = "",
        outcome: FromQuery[str] = "",
        site: FromQuery[str] = "",
        extra: FromQuery[str] = "",
        page: FromQuery[str] = "",
    ) -> Response[bytes]:
        from understudy.evaluation.gate.pairs import PairFilter, TrialPairs

        found, wanted = context.known_trial(trial), PairFilter(check, outcome, site)
        listed = TrialPairs.of_trial(context.store, context.policy, found)
        extra_ids, now = scored_out_of_turn(context.store, found), context.now
        shown = sliced(extra_ids if extra else listed.select(wanted), page, _PAIRS_PER_PAGE)
        return render(
            context.request,
            "pairs",
            trial=found,
            wanted=wanted,
            shown=shown,
            pairs=[listed.one(it, now) for it in shown.items]
            if extra
            else listed.quoted(shown.items, now),
            is_extra=bool(extra),
            extras=len(extra_ids),
            checks=listed.checks,
            outcomes=[it for it in Outcome if it not in (Outcome.LOST, Outcome.CANCELLED)],
            sites=listed.sites,
        )

    @get("/pair")
    @queued
    def pair(
        self, context: Context, trial: FromQuery[str] = "", sample: FromQuery[str] = ""
    ) -> Response[bytes]:
        from understudy.evaluation.gate.pairs import TrialPairs
        from understudy.evaluation.trials.votes import load_votes

        store, found, sample_id = context.store, context.known_trial(trial), number(sample, 0)
        if not (
            pair := TrialPairs.of_trial(store, context.policy, found).one(sample_id, context.now)
        ):
            raise NotFoundException("This trial has no such pair yet.")
        text = load_texts(store, found, [sample_id], context.now).get(sample_id)
        old, new = (
            as_turns(text.incumbent if text else None),
            as_turns(text.candidate if text else None),
        )
        return render(
            context.request,
            "pair",
            trial=found,
            pair=pair,
            text=text,
            conversation=text and read_conversation(FORMATS[text.format], text.request),
            answers=(lay_out(old, new), lay_out(new, old)),
            live=lay_out(as_turns(text.live if text else None)),
            is_extra=sample_id in scored_out_of_turn(store, found),
            vote=load_votes(store, found).get(sample_id),
        )

    @get("/sample")
    @queued
    def sample(self, context: Context, id: FromQuery[str] = "") -> Response[bytes]:
        if not (sample := find_sample(context.store, id.replace("\0", ""), context.now)):
            raise NotFoundException("There is no such sample. It may have expired or been purged.")
        first = sample.first_choice
        got, own = as_turns(sample.answer), as_turns(first.answer) if first else None
        return render(
            context.request,
            "sample",
            sample=sample,
            conversation=read_conversation(FORMATS[sample.format], sample.request),
            answer=lay_out(got, own),
            first_answer=lay_out(own or [], got),
            replays=load_replays(context.store, sample.id),
        )

    @get("/cases")
    @queued
    def cases(
        self,
        context: Context,
        trial: FromQuery[str] = "",
        route: FromQuery[str] = "",
        candidate: FromQuery[str] = "",
    ) -> Response[bytes]:
        """The pairs that count against a candidate, worst first, as a suite's cases file."""
        from understudy.evaluation.gate.pairs import TrialPairs
        from understudy.evaluation.suites.sample_cases import case_from_sample

        store, now = context.store, context.now
        if trial:
            listed = TrialPairs.of_trial(store, context.policy, context.known_trial(trial))
            worst = listed.quoted(listed.worst_first[:_MOST_EXPORTED], now)
        else:
            worst = context.gate_report(route, candidate, _MOST_EXPORTED).offenders

        def lines() -> Iterator[JsonObject]:
            for pair in worst:
                for exchange in find_exchanges(store, [pair.sample_id], now):
                    replays = load_replays(store, pair.sample_id)
                    yield case_from_sample(*exchange) | {"replays": replays}

        nothing = "No pair that counts against this candidate still has its text."
        return download("cases.jsonl", lines(), nothing)
