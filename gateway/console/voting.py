"""The blind vote. Nothing on its page, or in its address, says which model gave which answer."""

from typing import Literal

from litestar import Controller, Response, get, post
from litestar.exceptions import NotFoundException
from litestar.params import FromQuery, URLEncodedBody
from litestar.response import Redirect
from msgspec import Struct

from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.trial import Trial, load_texts
from understudy.gateway.console.answers import as_turns, lay_out
from understudy.gateway.console.context import Context, number, queued
from understudy.gateway.console.rendering import download, render, url
from understudy.policies.wire import FORMATS
from understudy.policies.wire.conversation import read_conversation


class VoteForm(Struct, frozen=True):
    trial: str
    sample: str
    better: Literal["left", "tie", "right", "undo"]
    # How many pairs the voter has passed over.
    skip: str = ""


class VotePages(Controller):
    @get("/vote", is_form=True)
    @queued
    def offer(
        self,
        context: Context,
        trial: FromQuery[str] = "",
        skip: FromQuery[str] = "",
        sample: FromQuery[str] = "",
    ) -> Response[bytes]:
        from understudy.evaluation.trials.votes import load_votes, pairs_to_vote_on

        store, found, skipped = context.store, context.known_trial(trial), number(skip, 0)
        waiting = pairs_to_vote_on(store, found, context.now)[skipped:]
        offered = [number(sample, 0)] if sample else waiting[:1]
        text = next(iter(load_texts(store, found, offered, context.now).values()), None)
        left, right = (
            as_turns(text.incumbent if text else None),
            as_turns(text.candidate if text else None),
        )
        if text and _is_candidate_left(store, found, text.sample_id):
            left, right = right, left
        return render(
            context.request,
            "vote",
            trial=found,
            sample_id=text and text.sample_id,
            conversation=text and read_conversation(FORMATS[text.format], text.request),
            tools=text and text.request.get("tools"),
            answers=(lay_out(left, right), lay_out(right, left)),
            voted=list(load_votes(store, found)),
            waiting=len(waiting),
            skipped=skipped,
        )

    @post("/vote")
    @queued
    def vote(self, context: Context, data: URLEncodedBody[VoteForm]) -> Redirect:
        from understudy.evaluation.trials.votes import cast_vote

        trial, sample_id = context.known_trial(data.trial), number(data.sample, 0)
        sign = -1 if _is_candidate_left(context.store, trial, sample_id) else 1
        vote = {"left": sign, "tie": 0, "right": -sign, "undo": None}[data.better]
        if not cast_vote(context.store, trial, sample_id, vote, context.now):
            raise NotFoundException("This trial has no such pair.")
        again = sample_id if vote is None else None
        following = url("vote", trial=trial.id, skip=number(data.skip, 0), sample=again)
        return Redirect(following, status_code=303)

    @get("/votes")
    @queued
    def export(self, context: Context, route: FromQuery[str] = "") -> Response[bytes]:
        from understudy.evaluation.trials.votes import voted_examples

        examples = voted_examples(context.store, context.known_route(route), context.now)
        return download("votes.jsonl", examples, "No pair with a vote still has its text.")


def _is_candidate_left(store: Store, trial: Trial, sample_id: int) -> bool:
    """The same on every replica, and unknown to whoever lacks the store's secret."""
    return int(store.keyed_hash(f"vote {trial.id} {sample_id}")[0], 16) < 8
